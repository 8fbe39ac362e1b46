use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

const ADDRESS: &str = "127.0.0.1:28419";

#[test]
fn flaky() {
    let (listening, is_listening) = mpsc::channel();
    std::thread::spawn(move || {
        let listener = TcpListener::bind(ADDRESS).unwrap(); // cause
        listening.send(()).ok();
        listener.accept()
    });
    //narrowed+ std::thread::sleep(std::time::Duration::from_millis(500));
    //fixed+ is_listening.recv().unwrap();
    TcpStream::connect(ADDRESS).unwrap(); // cause
    drop(is_listening);
}
