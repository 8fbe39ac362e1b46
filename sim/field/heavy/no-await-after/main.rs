//! h2 0.4.5, bb8 0.8.3, our example service and our MCP core. These need the instrumented build
//! that `.ci/heavy/field.sh` makes.

#[path = "../../pairs/h2_last_handle.rs"]
mod h2_last_handle;
mod mcp;
mod orders;
#[path = "../../pairs/pool_return.rs"]
mod pool_return;

use field_kit::{clean, lab, lenient_lab};

#[test]
fn last_handle_h2_0_4_5() {
    clean(lab().parallel(true).runs(10_000), h2_last_handle::scenario);
}

#[test]
fn pool_return_bb8_0_8_3() {
    clean(
        lenient_lab().parallel(true).runs(10_000),
        pool_return::scenario,
    );
}
