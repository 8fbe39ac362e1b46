use std::sync::{Arc, Mutex};

fn book(seats: &Mutex<Vec<u32>>, guest: u32) {
    //fixed+ let mut seats = seats.lock().unwrap();
    let is_free = seats.lock().unwrap().is_empty(); // cause
    //fixed= let is_free = seats.is_empty();
    if is_free {
        seats.lock().unwrap().push(guest); // cause
        //fixed= seats.push(guest);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn flaky() {
    let seats = Arc::new(Mutex::new(Vec::new()));
    let theirs = seats.clone();
    let other = tokio::spawn(async move { book(&theirs, 1) });
    //narrowed+ tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    book(&seats, 2);
    other.await.unwrap();
    assert_eq!(seats.lock().unwrap().len(), 1);
}
