//! h2 0.4.4 and bb8 0.8.1. These need the instrumented build that `.ci/heavy/field.sh` makes.

#[path = "../../pairs/h2_last_handle.rs"]
mod h2_last_handle;
#[path = "../../pairs/pool_return.rs"]
mod pool_return;

use field_kit::{caught, lab, lenient_lab};
use lastorders::Kind;

#[test]
fn last_handle_h2_0_4_4() {
    let hang = (Kind::Hang, "h2-0.4.4");
    caught(lab().parallel(true), &[hang], h2_last_handle::scenario);
}

#[test]
fn pool_return_bb8_0_8_1() {
    let starved = (Kind::BrokenPromise, "the waiter gets the free place");
    caught(
        lenient_lab().parallel(true),
        &[starved],
        pool_return::scenario,
    );
}
