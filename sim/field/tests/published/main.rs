//! Known faults in published crates. `before/` and `after/` hold the releases that cannot be here.

mod close_returns_early;
mod delete_races_post;
mod http;
#[path = "../../../demo/src/register_after_sweep.rs"]
mod register_after_sweep;
mod silent_downgrade;
#[path = "../../pairs/silent_peer_pins_close.rs"]
mod silent_peer_pins_close;
mod slow_tool;
mod stream_pins_the_drain;
mod the_cure_cuts_calls;
mod work_after_the_stop;

use field_kit::{caught, clean, lab, lenient_lab};
use lastorders::Kind;

#[test]
fn register_after_sweep_rmcp_3_16_0() {
    let leak = (Kind::Leak, "rmcp-3.16.0/src/task_manager.rs");
    caught(register_after_sweep::settings(lab()), &[leak], |sim| {
        register_after_sweep::scenario(sim, false)
    });
}

#[test]
fn silent_peer_pins_close_hyper_1_13_1() {
    let hang = (Kind::Hang, "on a socket");
    caught(lab(), &[hang], silent_peer_pins_close::scenario);
}

#[path = "../../pairs"]
mod sessions_left_behind_rmcp_1_8_0 {
    mod sessions_left_behind;

    use rmcp_1_8 as rmcp;

    #[test]
    fn faulty() {
        let left = (super::Kind::Panic, "sessions are left in the table");
        super::caught(
            super::lenient_lab(),
            &[left],
            sessions_left_behind::scenario,
        );
    }
}

#[path = "../../pairs"]
#[allow(clippy::duplicate_mod, reason = "one trial on two releases")]
mod sessions_left_behind_rmcp_2_0_0 {
    mod sessions_left_behind;

    use rmcp_2_0 as rmcp;

    #[test]
    fn fixed() {
        super::clean(
            super::lenient_lab().runs(10_000),
            sessions_left_behind::scenario,
        );
    }
}
