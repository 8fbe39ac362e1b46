//! A request's reply, against its deadline, its cancellation and a second reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use loom_tests::{Model, block_on, reached};

use super::beside;
use super::slot::Slot;
use super::sync::{Mutex, lock};

type Messages = Slot<&'static str>;

/// S3: the probe gives up only if the server's answer has not been delivered.
fn probe_reply_against_deadline(at_deadline: fn(&Messages) -> Option<&'static str>) {
    let slot = Arc::new(Messages::new());
    let reader = beside(&slot, |slot| slot.reply("modern"));
    let evidence = at_deadline(&slot);
    let delivered = reader.join().unwrap();
    assert_eq!(
        evidence.is_some(),
        delivered,
        "the deadline beat a delivered reply"
    );
    reached(if delivered { "verdict" } else { "undetermined" });
}

#[test]
fn a_delivered_probe_reply_beats_the_deadline() {
    Model::exhaustive()
        .must_reach(&["verdict", "undetermined"])
        .check(|| probe_reply_against_deadline(Messages::expire));
}

#[test]
fn twin_that_looks_and_then_gives_up_loses_the_probe_reply() {
    Model::exhaustive().catches("the deadline beat a delivered reply", || {
        probe_reply_against_deadline(|slot| {
            match slot.poll_next(&Context::from_waker(Waker::noop())) {
                Poll::Ready(reply) => reply,
                Poll::Pending => {
                    slot.cancel();
                    None
                }
            }
        });
    });
}

/// S2 and S4: the reply is either written or withdrawn, nothing is taken after a cancellation, and the writer never hangs.
fn reply_against_cancellation(cancel: fn(&Messages) -> bool) {
    let shared = Arc::new((Messages::new(), Mutex::new(false)));
    let handler = beside(&shared, |(slot, _)| {
        slot.notify("progress");
        slot.reply("reply");
    });
    let client = beside(&shared, move |(slot, cancelled)| {
        let withdrawn = cancel(slot);
        *lock(cancelled) = withdrawn;
    });
    let (slot, cancelled) = &*shared;
    let mut written = Vec::new();
    loop {
        let was_cancelled = *lock(cancelled);
        let Some(message) = block_on(poll_fn(|cx| slot.poll_next(cx))) else {
            break;
        };
        assert!(!was_cancelled, "sent after its cancellation");
        written.push(message);
    }
    handler.join().unwrap();
    client.join().unwrap();
    if *lock(cancelled) {
        assert!(!written.contains(&"reply"), "sent after its cancellation");
        reached("withdrawn");
    } else {
        assert_eq!(written, ["progress", "reply"]);
        reached("written");
    }
}

#[test]
fn a_reply_is_written_or_withdrawn() {
    Model::exhaustive()
        .must_reach(&["written", "withdrawn"])
        .check(|| reply_against_cancellation(Messages::cancel));
}

#[test]
fn twin_that_looks_and_then_cancels_lets_the_reply_out() {
    Model::exhaustive().catches("sent after its cancellation", || {
        reply_against_cancellation(|slot| {
            let unanswered = !slot.is_over();
            slot.cancel();
            unanswered
        });
    });
}

/// S1: of a handler's result and the error that cuts it off, one is accepted, and that one is written.
fn reply_against_reply(reply: fn(&Messages, &'static str) -> bool) {
    let slot = Arc::new(Messages::new());
    let rivals = ["result", "cut off"]
        .map(|text| beside(&slot, move |slot| reply(slot, text).then_some(text)));
    let written: Vec<_> =
        std::iter::from_fn(|| block_on(poll_fn(|cx| slot.poll_next(cx)))).collect();
    let accepted: Vec<_> = rivals
        .into_iter()
        .filter_map(|rival| rival.join().unwrap())
        .collect();
    assert!(
        accepted.len() == 1 && accepted == written,
        "not exactly one reply"
    );
    reached(written[0]);
}

#[test]
fn a_request_has_exactly_one_reply() {
    Model::exhaustive()
        .must_reach(&["result", "cut off"])
        .check(|| reply_against_reply(Messages::reply));
}

#[test]
fn twin_that_looks_and_then_replies_answers_twice() {
    Model::exhaustive().catches("not exactly one reply", || {
        reply_against_reply(|slot, text| {
            let unanswered = !slot.is_over();
            slot.reply(text);
            unanswered
        });
    });
}
