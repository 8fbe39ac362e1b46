//! From the runs of one test alone, and a few without the engine if need be, to its verdict.

use std::time::{Duration, Instant};

use lastorders_format::hunt::Resource;
use lastorders_format::report::Finding;
use lastorders_format::text::shell_word;

use super::launch::Native;
use super::standing::{Standing, is_a_leak};
use crate::project::error::Error;
use crate::project::summary::Verdict;
use crate::project::values;

/// How many native runs must fail for `broken`. A test that writes real files gets only one.
const NATIVE_RUNS: usize = 3;
/// No further native run starts after this long.
const NATIVE_TIME: Duration = Duration::from_secs(3);
const NATIVE_LIMIT: Duration = Duration::from_secs(60);
/// For a test that hangs in every run of the engine's.
const NATIVE_HANG: Duration = Duration::from_secs(5);
const NO_HOST: &str = "no such host as ";
const NO_ROUTE: &str = "no route to ";
const LOCAL_SERVICE: &str = "nothing listens on ";

pub(super) enum Judgement {
    Passing,
    /// Every run has failed. This is the verdict, unless a later one passes.
    Failing(Verdict, Option<String>),
    Final(Verdict, Option<String>),
}

/// The finding is about the engine's limits, and not about the test.
pub(super) fn is_a_limit(finding: &Finding) -> bool {
    finding.kind == "uncontrolled" || finding.kind == "nondeterministic"
}

pub(super) fn described(finding: &Finding) -> String {
    match finding.site.as_str() {
        "" => finding.headline.clone(),
        site => format!("{}, at {site}", finding.headline),
    }
}

/// The address in a note on a connection that was refused or a name that was not found.
fn address_in(note: &str) -> Option<&str> {
    let rest = [NO_HOST, NO_ROUTE, LOCAL_SERVICE]
        .iter()
        .find_map(|start| note.strip_prefix(start))?;
    Some(
        rest.rsplit_once(", in ")
            .map_or(rest, |(address, _)| address),
    )
}

/// The note on an address outside the test that it tried to reach. One that it binds itself in
/// some run is its own.
fn turned_away(standing: &Standing) -> Option<&String> {
    standing.search.notes.iter().find(|note| {
        address_in(note).is_some_and(|address| {
            let port = address
                .rsplit_once(':')
                .and_then(|(_, port)| port.parse().ok());
            let resource = port.map_or(Resource::Path(address.into()), Resource::Port);
            !note.starts_with(LOCAL_SERVICE) || standing.touches.get(&resource) != Some(&true)
        })
    })
}

/// Such a note as a reason, with the option that would let the test be judged.
fn with_remedy(note: &str) -> String {
    let fact = note.rsplit_once(", in ").map_or(note, |(fact, _)| fact);
    let address = address_in(note).unwrap_or_default().trim_matches('"');
    let remedy = match values::service(address) {
        Ok(service) => shell_word(&service),
        Err(_) if note.starts_with(NO_HOST) => format!("{}:PORT", shell_word(address)),
        // A Unix socket.
        Err(_) => return fact.into(),
    };
    format!("{fact} (--allow-service {remedy} makes it real)")
}

/// `natively` makes one run without the engine, within a limit.
pub(super) fn judge(
    standing: &mut Standing,
    mut natively: impl FnMut(Duration) -> Result<Native, Error>,
) -> Result<Judgement, Error> {
    let skipped = |why: String| Ok(Judgement::Final(Verdict::Skipped, Some(why)));
    let search = &standing.search;
    if let Some(limit) = search.findings.iter().find(|f| is_a_limit(f)) {
        return skipped(described(limit));
    }
    let service = turned_away(standing).map(|note| with_remedy(note));
    let Some(failure) = search.findings.iter().find(|f| !is_a_leak(f)) else {
        return match (&search.error, service) {
            _ if !search.findings.is_empty() => Ok(Judgement::Final(Verdict::Flaky, None)),
            (Some(why), _) => skipped(why.clone()),
            (None, Some(service)) => skipped(format!(
                "it passes without a service that it asks for: {service}"
            )),
            (None, None) => Ok(Judgement::Passing),
        };
    };
    if standing.passes > 0 {
        return Ok(Judgement::Final(Verdict::Flaky, None));
    }
    // A native run would really call it.
    if let Some(host) = service
        .as_ref()
        .filter(|note| !note.starts_with(LOCAL_SERVICE))
    {
        return skipped(format!("it needs a real service: {host}"));
    }

    let hangs = failure.kind == "hang";
    // What the lab takes for a spin may be a long piece of work.
    let limit = match hangs && !failure.spins {
        true => NATIVE_HANG,
        false => NATIVE_LIMIT,
    };
    let failure = described(failure);
    if standing.natively.is_empty() {
        let began = Instant::now();
        let mut touches = standing.touches.iter();
        let runs = match touches.any(|(what, writes)| *writes && matches!(what, Resource::Path(_)))
        {
            true => 1,
            false => NATIVE_RUNS,
        };
        while standing.natively.is_empty()
            || standing.natively.len() < runs && began.elapsed() < NATIVE_TIME
        {
            standing.natively.push(natively(limit)?);
        }
    }
    let has = |result| standing.natively.contains(&result);
    let (passes, fails) = (
        has(Native::Passes),
        has(Native::Fails) || hangs && has(Native::Overruns),
    );
    let (verdict, why) = match (passes, fails, service) {
        (true, true, _) => return Ok(Judgement::Final(Verdict::Flaky, None)),
        (false, true, _) => (Verdict::Broken, failure),
        (true, false, Some(service)) => (
            Verdict::Skipped,
            format!("it needs a real service: {service}; {failure}"),
        ),
        (true, false, None) => (
            Verdict::Skipped,
            format!("it passes natively, and fails every run in the lab: {failure}"),
        ),
        (false, false, _) => (
            Verdict::Skipped,
            format!("it fails every run in the lab, and no native run ended in time: {failure}"),
        ),
    };
    Ok(Judgement::Failing(verdict, Some(why)))
}

#[cfg(test)]
mod tests {
    use lastorders_format::hunt::{Observed, Touch};
    use serde_json::json;

    use super::Native::{Fails, Overruns, Passes, Stopped};
    use super::*;
    use crate::project::reports::Search;

    /// The verdict on 20 runs that bind port 80. Native runs give `natively` in turn.
    fn verdict(failing: u64, kinds: &[&str], note: &str, natively: &[Native]) -> String {
        let finding = |kind| json!({"kind": kind, "headline": "h", "site": "a.rs:1"});
        let search = json!({"version": 1, "runs": 20, "failing_runs": failing, "notes": [note],
            "findings": Vec::from_iter(kinds.iter().map(finding))});
        let mut observed = Observed::default();
        observed.touches.push(Touch {
            resource: Resource::Port(80),
            writes: true,
            site: None,
        });
        let mut standing = Standing::default();
        standing.add(
            Search::parse(search.to_string().as_bytes()).unwrap(),
            &observed,
        );
        let mut natively = natively.iter();
        let judgement = judge(&mut standing, |_| Ok(*natively.next().unwrap())).unwrap();
        assert_eq!(natively.len(), 0);
        match judgement {
            Judgement::Passing => "passing".into(),
            Judgement::Failing(verdict, why) | Judgement::Final(verdict, why) => {
                format!("{} {}", verdict.name(), why.unwrap_or_default())
            }
        }
    }

    #[test]
    fn a_test_is_flaky_when_some_runs_pass_and_some_fail() {
        assert_eq!(verdict(0, &[], "", &[]), "passing");
        assert_eq!(verdict(1, &["hang"], "", &[]), "flaky ");
        assert_eq!(verdict(19, &["panic"], "", &[]), "flaky ");
        let erratic = verdict(3, &["panic", "nondeterministic"], "", &[]);
        assert_eq!(erratic, "skipped h, at a.rs:1");
    }

    #[test]
    fn one_that_fails_every_run_is_checked_natively() {
        let of = |kind, natively: [Native; 3]| verdict(20, &[kind], "", &natively);
        assert_eq!(of("panic", [Fails; 3]), "broken h, at a.rs:1");
        assert_eq!(of("hang", [Overruns; 3]), "broken h, at a.rs:1");
        assert_eq!(of("panic", [Fails, Passes, Fails]), "flaky ");
        assert!(of("panic", [Passes; 3]).starts_with("skipped it passes natively"));
        assert!(of("panic", [Overruns; 3]).contains("no native run ended"));
        assert!(of("hang", [Stopped; 3]).contains("no native run ended"));
    }

    #[test]
    fn a_real_service_is_named_and_an_outside_one_is_never_called() {
        let outside = |note| verdict(20, &["panic"], note, &[]);
        assert_eq!(
            outside("no such host as \"db\", in 20 runs: why"),
            "skipped it needs a real service: no such host as \"db\" \
            (--allow-service db:PORT makes it real)"
        );
        let unrouted = outside("no route to 192.0.2.1:80, in 20 runs: why");
        assert!(unrouted.contains("--allow-service 192.0.2.1:80 "));
        let local = "nothing listens on 127.0.0.1:5432, in 20 runs: why";
        assert!(verdict(20, &["panic"], local, &[Passes; 3]).contains("service: nothing listens"));
        assert!(verdict(0, &[], local, &[]).starts_with("skipped it passes without"));
        assert_eq!(
            verdict(0, &[], &local.replace("5432", "80"), &[]),
            "passing"
        );
    }

    #[test]
    fn a_leak_in_every_run_is_reported_though_the_test_passes_natively() {
        assert_eq!(verdict(20, &["leak"], "", &[]), "flaky ");
    }
}
