//! Plain tests, in a project that has no tokio. Each has its verdict in its name.
//!
//! ```
//! assert!(true);
//! ```

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use std::sync::mpsc;
    use std::thread;

    fn count(add: fn(&AtomicU32)) {
        let count = AtomicU32::new(0);
        thread::scope(|scope| {
            scope.spawn(|| add(&count));
            add(&count);
        });
        assert_eq!(count.into_inner(), 2, "\n::set-output name=a::b\n##[error]c");
    }

    #[test]
    fn flaky_lost_update() {
        count(|count| count.store(count.load(SeqCst) + 1, SeqCst));
    }

    #[test]
    fn steady_update() {
        count(|count| _ = count.fetch_add(1, SeqCst));
    }

    /// The plain run goes on before the thread has started.
    #[test]
    fn flaky_loses_the_plain_run() {
        let (send, receive) = mpsc::channel();
        thread::spawn(move || send.send(()));
        receive.try_recv().unwrap();
    }

    #[test]
    fn steady_empty() {}

    #[test]
    #[should_panic(expected = "as planned")]
    fn steady_should_panic() {
        panic!("as planned");
    }

    #[test]
    fn steady_in_its_own_folder_and_thread() {
        let own = std::fs::canonicalize("src/lib.rs").unwrap();
        assert!(own.starts_with(env!("CARGO_MANIFEST_DIR")));
        let name = "tests::steady_in_its_own_folder_and_thread";
        assert_eq!(thread::current().name(), Some(name));
        assert_eq!(std::env::var_os("RUSTC_WRAPPER"), None);
        // This does not compile beside serde_json.
        assert_eq!(Vec::<bool>::new(), &[]);
    }

    #[test]
    fn broken_returns_an_error() -> Result<(), &'static str> {
        Err("no")
    }

    #[test]
    #[should_panic]
    fn broken_never_panics() {}

    #[test]
    fn skipped_without_its_database() {
        if std::net::TcpStream::connect("127.0.0.1:5432").is_ok() {
            panic!("a run reaches no real service");
        }
    }

    #[test]
    #[ignore]
    fn endless() {
        let mut number = 0_u64;
        loop {
            number = std::hint::black_box(number.wrapping_add(1));
        }
    }
}
