//! A harness of its own, which lists its tests as cargo-nextest asks.

fn main() {
    let has = |word: &str| std::env::args().any(|arg| arg == word);
    if has("--list") {
        if !has("--ignored") {
            println!("flaky_race: test\nsteady_race: test");
        }
        return;
    }
    let (send, receive) = std::sync::mpsc::channel();
    let sender = std::thread::spawn(move || send.send(()));
    std::thread::yield_now();
    if has("steady_race") {
        sender.join().unwrap().unwrap();
    }
    std::process::exit(receive.try_recv().is_err().into());
}
