//! `Lifetime`'s invariants L12 to L16 on real tokio, each beside a faulty twin.

mod scenarios;

use lastorders::{Kind, Lab, Profile};

/// `.ci/heavy/parallel.sh` also searches these exhaustively, at every atomic operation.
fn lab() -> Lab {
    Lab::new().seed(1).runs(300).profile(Profile::Calm)
}

/// Makes a module of two tests: the scenario must pass and reach each label, and its twin must be caught as `$kind`.
macro_rules! search {
    ($scenario:ident, $kind:ident $(, $label:literal)*) => {
        mod $scenario {
            use super::*;

            #[test]
            fn real() {
                lab()$(.must_reach($label))*.check(|sim| async move { scenarios::$scenario(&sim, false) });
            }

            #[test]
            fn twin() {
                let outcome = lab().explore(|sim| async move { scenarios::$scenario(&sim, true) });
                let mut kinds = outcome.findings().iter().map(|finding| finding.kind());
                assert!(kinds.any(|kind| kind == Kind::$kind), "{outcome}");
            }
        }
    };
}

search!(
    a_vital_runner_closes,
    BrokenPromise,
    "it ended first",
    "the stop came first"
);
search!(an_error_is_reported, BrokenPromise);
search!(blocking_work_is_covered, Outlived);
search!(a_request_gets_its_helper, BrokenPromise, "during the drain");
search!(a_chain_of_helpers_ends, Hang, "refused");
search!(
    the_consumer_stops_last,
    BrokenPromise,
    "sent after the drain"
);
