//! An exhaustive search reaches all that its claim covers, and makes the claim only if it finished.

use lastorders::{Kind, Lab, Sim};
use tokio::task::coop::consume_budget;

use crate::support::{Seen, assert_clean, assert_only, assert_says, ms, server};

fn orders(lab: Lab) -> Vec<String> {
    let (seen, own) = Seen::pair();
    let outcome = lab.seed(1).explore(move |_| {
        let seen = own.clone();
        async move {
            let order = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
            let [a, b] = ['a', 'b'].map(|name| {
                let order = order.clone();
                tokio::spawn(async move {
                    order.lock().unwrap().push(name);
                    consume_budget().await;
                    order.lock().unwrap().push(name);
                })
            });
            let _ = (a.await, b.await);
            seen.push(order.lock().unwrap().clone());
        }
    });
    assert!(outcome.is_exhaustive(), "{outcome}");
    seen.distinct()
}

#[test]
fn each_bound_adds_just_its_own_orders() {
    assert_eq!(orders(Lab::new().exhaustive(0)), ["aabb", "bbaa"]);
    assert_eq!(
        orders(Lab::new().exhaustive(1)),
        ["aabb", "abba", "baab", "bbaa"]
    );
    assert_eq!(
        orders(Lab::new().exhaustive(2)),
        ["aabb", "abab", "abba", "baab", "baba", "bbaa"]
    );
}

#[test]
fn every_branch_of_two_selects_is_taken() {
    let outcome = Lab::new().exhaustive(0).explore(|sim: Sim| async move {
        let choose = async || {
            tokio::select! {
                () = async {} => 0, () = async {} => 1, () = async {} => 2, () = async {} => 3, () = async {} => 4,
            }
        };
        sim.reached(format!("{}{}", choose().await, choose().await));
    });
    assert!(
        (0..25).all(|pair| outcome.reached(format!("{}{}", pair / 5, pair % 5)) > 0),
        "{outcome}"
    );
}

#[test]
fn the_stop_lands_in_every_gap() {
    let scenario = |window| {
        server(move |_, stop| async move {
            for nth in 0..5 {
                let was_running = !stop.is_set();
                tokio::time::sleep(ms(10)).await;
                assert!(!(nth == window && was_running && stop.is_set()));
            }
        })
    };
    for window in 0..5 {
        assert_only(
            &Lab::new().exhaustive(0).explore(scenario(window)),
            Kind::Panic,
        );
    }
    let outcome = Lab::new().exhaustive(1).explore(scenario(9));
    assert_clean(&outcome);
    assert_says(&outcome, "schedules, with up to 1 preemption at awaits");

    let cut_short = Lab::new().exhaustive(1).runs(3).explore(scenario(9));
    assert!(
        !cut_short.is_exhaustive()
            && !cut_short.is_complete()
            && !cut_short.to_string().contains("\n  exhaustive")
    );
    assert!(!Lab::new().runs(10).explore(scenario(9)).is_exhaustive());
}
