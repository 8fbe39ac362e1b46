//! Tests that keep a core busy. Each has its verdict in its name.

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::mpsc;
    use std::thread;

    #[test]
    fn steady_takes_turns_many_times() {
        let (send, receive) = mpsc::sync_channel(0);
        thread::spawn(move || (0..300_000).try_for_each(|number| send.send(number)));
        assert_eq!(receive.iter().count(), 300_000);
    }

    #[test]
    fn flaky_spins_once_the_flag_is_lost() {
        let flag = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| flag.store(true, SeqCst));
            flag.store(false, SeqCst);
            while !flag.load(SeqCst) {
                thread::yield_now();
            }
        });
    }

    #[test]
    fn steady_is_refused_a_stack_that_no_machine_has() {
        let builder = thread::Builder::new().stack_size(1 << 60);
        assert!(builder.spawn(|| ()).is_err());
    }
}
