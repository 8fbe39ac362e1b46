//! L7: of the owner's drop and a disposal, the first decides everything and the second nothing.

use lastorders_lifetime::loom::Lifetime;
use lastorders_lifetime::{Cause, Outcome};
use loom::thread;
use loom_tests::{Model, block_on, reached};

const SEARCH: Model = Model::bounded(3).must_reach(&["dropped first", "disposed first"]);
const MIXED: &str = "a late drop cut the drain short";

fn drop_against_dispose(let_go: fn(Lifetime) -> Option<Lifetime>) {
    let owner = Lifetime::new();
    owner.on_dispose(async {}).unwrap();
    let scope = owner.scope();
    let dropper = thread::spawn(move || let_go(owner));
    let disposal = block_on(scope.dispose());
    dropper.join().unwrap();

    let [stop, cancel] = [scope.stopping(), scope.cancelled()].map(|it| it.reason().unwrap());
    assert_eq!(stop, cancel, "{MIXED}");
    let dropped = stop.cause() == Cause::Dropped;
    reached(if dropped {
        "dropped first"
    } else {
        "disposed first"
    });
    assert_eq!(
        disposal.report().unwrap().count(Outcome::Skipped),
        usize::from(dropped)
    );
}

#[test]
fn real() {
    SEARCH.check(|| drop_against_dispose(|_dropped| None));
}

#[test]
fn twin_check_then_cancel() {
    SEARCH.catches(MIXED, || {
        drop_against_dispose(|owner| {
            if !owner.is_closed() {
                owner.cancel("owner leaves");
            }
            Some(owner)
        });
    });
}
