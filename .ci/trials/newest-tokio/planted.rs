//! Every search begins with the self-test, so these fail if tokio has changed under the lab.

#[allow(dead_code)]
#[path = "../../../sim/lab/tests/lab/asserts.rs"]
mod asserts;
#[allow(dead_code)]
#[path = "../../../sim/lab/tests/lab/races/mod.rs"]
mod races;

use lastorders::{Kind, Lab};

use self::asserts::{assert_clean, assert_only};
use self::races::{Race, scenario};

#[test]
fn each_race_is_found_and_its_repair_is_not_blamed() {
    use Race::{ChannelWake, FirstPoll, FortyMillis, NotifyWake, ReadyAwait, TwentyYields};
    for race in [ChannelWake, NotifyWake, FirstPoll, ReadyAwait, TwentyYields, FortyMillis] {
        let search = |repaired| {
            let lab = Lab::new().seed(1).runs(250);
            lab.explore(move |sim| scenario(sim, race, repaired))
        };
        assert_only(&search(false), Kind::Leak);
        assert_clean(&search(true));
    }
}
