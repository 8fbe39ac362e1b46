//! What limits the meaning of a pass, in words.

use std::collections::BTreeMap;

use lastorders_format::text::counted;

use crate::trace::{Caveat, CaveatKind, Site};

const NOTES_OF_A_KIND: usize = 8;

/// `caveats` has the number of runs that had each, of `all_runs`.
pub(super) fn describe(caveats: &BTreeMap<Caveat, u64>, all_runs: u64) -> Vec<String> {
    let is_about_a_client = |caveat: &Caveat| {
        matches!(
            caveat.kind,
            CaveatKind::ClientFails | CaveatKind::ClientUnfinished
        )
    };
    let name = |caveat: &Caveat| {
        caveat
            .about
            .split(" returns Err(")
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    // A stop may cut a client off. One that never once succeeds has checked nothing.
    let mut clients: BTreeMap<(Site, String), (u64, &Caveat, u64)> = BTreeMap::new();
    for (caveat, &runs) in caveats
        .iter()
        .filter(|(caveat, _)| is_about_a_client(caveat))
    {
        let (total, commonest, most) = clients
            .entry((caveat.site, name(caveat)))
            .or_insert((0, caveat, 0));
        *total += runs;
        if runs > *most {
            (*commonest, *most) = (caveat, runs);
        }
    }
    let idle_clients = clients
        .into_values()
        .filter(|(total, ..)| *total >= all_runs)
        .map(|(_, caveat, runs)| (caveat, runs));
    let others = caveats
        .iter()
        .filter(|(caveat, _)| !is_about_a_client(caveat))
        .map(|(caveat, &runs)| (caveat, runs));
    let mut shown = BTreeMap::new();
    let is_shown = |(caveat, _): &(&Caveat, u64)| {
        *shown
            .entry(caveat.kind)
            .and_modify(|count| *count += 1)
            .or_insert(1)
            <= NOTES_OF_A_KIND
    };
    others
        .chain(idle_clients)
        .filter(is_shown)
        .map(|(caveat, runs)| note(caveat, runs))
        .collect()
}

fn note(Caveat { kind, site, about }: &Caveat, runs: u64) -> String {
    let runs = counted(runs, "run");
    match kind {
        CaveatKind::Stranger => {
            format!("in {runs}, a real thread from outside the run takes part in it")
        }
        CaveatKind::LocalSet => format!(
            "in {runs}, the task from {site} uses a LocalSet, whose tasks are judged but not reordered"
        ),
        CaveatKind::SharedLane => format!(
            "in {runs}, the task from {site} shares a queue, through Handle::spawn or Handle::enter; \
             it is judged, but its order within that queue is only partly searched"
        ),
        CaveatKind::ScenarioUnfinished => {
            format!("in {runs}, the scenario's own future never returns")
        }
        CaveatKind::EndlessRestarts => {
            format!("in {runs}, servers keep starting after the stop, so the run is not judged")
        }
        CaveatKind::PendingTimer => format!(
            "in {runs}, the task from {site} was waiting for a timer beyond the horizon, so what it \
             would do then was never seen; raise `horizon` to see it"
        ),
        CaveatKind::ClientFails => {
            format!("the client from {site} succeeds in no run: in {runs}, {about}")
        }
        CaveatKind::ClientUnfinished => {
            format!(
                "the client {about} from {site} never finishes; `must_finish` makes that a finding"
            )
        }
        CaveatKind::UnknownHost => format!(
            "no such host as {about:?}, in {runs}: only localhost and the names of nodes resolve"
        ),
        CaveatKind::NoRoute => format!("no route to {about}, in {runs}: a run has no real network"),
        CaveatKind::RealService => format!(
            "the real service at {about} took part in {runs}; its own state was outside the lab, and carried over from run to run"
        ),
        CaveatKind::NothingListens => {
            format!("nothing listens on {about}, in {runs}: a run cannot reach a real service")
        }
    }
}
