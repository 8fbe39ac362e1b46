use std::sync::mpsc;
use std::thread;
use std::time::Duration;

#[test]
fn flaky() {
    let (flush, flushed) = mpsc::channel();
    let writer = thread::spawn(move || {
        thread::sleep(Duration::from_millis(5));
        flush.send("line").ok(); // cause
    });
    thread::sleep(Duration::from_millis(15)); // cause
    //narrowed= thread::sleep(Duration::from_secs(3));
    //fixed= while !writer.is_finished() { thread::sleep(Duration::from_millis(1)) }
    assert_eq!(flushed.try_recv(), Ok("line"));
    writer.join().unwrap();
}
