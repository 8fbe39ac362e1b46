//! A small race for each kind of shutdown fault, and the same code repaired.
//!
//! Register after sweep is planted in the lab's own tests, in several forms.

mod accepted_work_cut_off;
mod blocking_call;
mod cancel_unsafe_await;
mod close_returns_early;
mod double_completion;
mod lost_wake_up;
mod orphaned_waiter;
mod session_never_reclaimed;
mod silent_peer;
mod spurious_timeout;
mod stop_not_delivered;
mod stream_pins_drain;

macro_rules! twins {
    ($($name:ident: $profile:ident, $kind:ident, $phrase:literal;)*) => {
        mod faulty {$(
            #[test]
            fn $name() {
                let lab = field_kit::lab().profile(lastorders::Profile::$profile);
                let expected = [(lastorders::Kind::$kind, $phrase)];
                field_kit::caught(lab.runs(3_000), &expected, |sim| crate::$name::scenario(sim, false));
            }
        )*}

        mod repaired {$(
            #[test]
            fn $name() {
                let lab = field_kit::lab().profile(lastorders::Profile::$profile);
                field_kit::clean(lab.runs(10_000), |sim| crate::$name::scenario(sim, true));
            }
        )*}
    };
}

twins! {
    accepted_work_cut_off: Jitter, BrokenPromise, "is done";
    blocking_call: Jitter, Hang, "with spawn_blocking";
    cancel_unsafe_await: Jitter, Panic, "a frame is torn";
    close_returns_early: Jitter, Outlived, "planted/close_returns_early.rs";
    double_completion: Jitter, Panic, "one reply is due";
    lost_wake_up: Jitter, Hang, "planted/lost_wake_up.rs";
    orphaned_waiter: Jitter, BrokenPromise, "the call returns";
    session_never_reclaimed: Jitter, Panic, "a session is left";
    silent_peer: Jitter, Hang, "a peer vanishes";
    spurious_timeout: Ci, Panic, "a live peer is taken for dead";
    stop_not_delivered: Jitter, Hang, "planted/stop_not_delivered.rs";
    stream_pins_drain: Jitter, Hang, "a peer stops reading";
}
