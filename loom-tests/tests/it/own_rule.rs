//! The test side of the example in docs/model-checking.md. It needs nothing but loom.

#[path = "../../examples/own_rule/outbox.rs"]
mod outbox;
mod sync {
    pub(crate) use loom::sync::Mutex;
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Races `send` against `close`, and says whether the message was accepted.
fn race<T: Default + Send + Sync + 'static>(
    send: fn(&T, &'static str) -> bool,
    close: fn(&T) -> Vec<&'static str>,
) -> bool {
    let outbox = Arc::new(T::default());
    let sender = outbox.clone();
    let sender = loom::thread::spawn(move || send(&sender, "goodbye"));
    let flushed = close(&outbox);
    let accepted = sender.join().unwrap();
    assert_eq!(accepted, flushed == ["goodbye"], "a message was lost");
    accepted
}

#[test]
fn a_message_is_refused_or_flushed() {
    // These are std's atomics: loom does not see them, and they last across interleavings.
    static SEEN: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];
    loom::model(|| {
        let accepted = race(outbox::Outbox::send, outbox::Outbox::close);
        SEEN[usize::from(accepted)].fetch_add(1, Relaxed);
    });
    let [refused, accepted] = SEEN.each_ref().map(|count| count.load(Relaxed));
    println!("{} interleavings", refused + accepted);
    assert!(refused > 0 && accepted > 0, "loom never saw the race");
}

/// The twin: the flag and the queue each have a lock of their own.
#[derive(Default)]
struct TwoLocks {
    closed: sync::Mutex<bool>,
    queue: sync::Mutex<Vec<&'static str>>,
}

#[test]
#[should_panic = "a message was lost"]
fn two_locks_lose_a_message() {
    let send = |twin: &TwoLocks, message| {
        let open = !*twin.closed.lock().unwrap();
        if open {
            twin.queue.lock().unwrap().push(message);
        }
        open
    };
    let close = |twin: &TwoLocks| {
        *twin.closed.lock().unwrap() = true;
        std::mem::take(&mut *twin.queue.lock().unwrap())
    };
    loom::model(move || _ = race(send, close));
}
