//! What a request is due when its session is deleted.
//!
//! The specification asks for 404 once the session has ended, and says nothing of a request that
//! came before then. A client can be sure of the end only when the DELETE has been answered.

use lastorders_sim_mcp::ledger::{Entry, Fate};
use lastorders_sim_mcp::rules::{self, Verdict};

use crate::basis::{Basis, Judgement};

/// The status of a request that has been taken on, but may not have been carried out yet.
const ACCEPTED: u16 = 202;

/// Judges a request that was sent before, during or after a successful DELETE.
pub(super) fn judge(request: &Entry, delete: &Entry) -> Judgement {
    let answered = delete.ended.as_ref().map(|(_, at)| *at);
    if answered.is_some_and(|at| at <= request.sent) {
        judge_later(request, delete)
    } else {
        judge_racing(request)
    }
}

/// Judges a request that was sent once a successful DELETE had been answered.
pub(super) fn judge_later(request: &Entry, delete: &Entry) -> Judgement {
    let ruling = rules::after_deletion(request);
    if ruling.verdict == Verdict::Fail && delete.status == Some(ACCEPTED) {
        let evidence = format!(
            "{} once the session has ended, but status 202 does not say that it has",
            ruling.evidence
        );
        return Verdict::Warn.because(evidence).into();
    }
    Judgement::new(Basis::Must, ruling)
}

/// No MUST covers such a request, so only a hang fails: it leaves the client waiting.
fn judge_racing(request: &Entry) -> Judgement {
    let mut ruling = rules::racing_deletion(request);
    if request.fate() != Fate::Pending {
        ruling.verdict = ruling.verdict.min(Verdict::Warn);
    }
    ruling.into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lastorders_sim_mcp::ledger::Ledger;
    use lastorders_sim_mcp::wire::Message;
    use serde_json::Value;
    use tokio::time::Instant;

    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(10);

    /// An exchange that gets only a status or, with none, is still open.
    fn exchange(sent: Instant, status: Option<u16>) -> Entry {
        let mut ledger = Ledger::default();
        let index = ledger.sent(&Message::request(1, "tools/list", Value::Null));
        let mut entry = ledger.entries()[index].clone();
        entry.sent = sent;
        entry.status = status;
        entry.ended = status.map(|_| ("the response ended".to_owned(), sent + ROUND_TRIP));
        entry
    }

    #[test]
    fn only_a_request_sent_after_the_session_has_ended_can_break_the_must() {
        use Basis::{Advice, Must};
        use Verdict::{Fail, Warn};
        let before = Instant::now();
        let deleted = before + ROUND_TRIP;
        let during = deleted + ROUND_TRIP / 2;
        let after = deleted + ROUND_TRIP * 2;
        for (delete_status, sent, status, expected) in [
            (200, before, Some(500), (Warn, Advice)),
            (200, during, Some(500), (Warn, Advice)),
            (200, during, Some(400), (Warn, Advice)),
            (200, during, None, (Fail, Advice)),
            (200, after, Some(500), (Fail, Must)),
            (204, after, Some(200), (Fail, Must)),
            (200, after, None, (Fail, Must)),
            (202, after, Some(200), (Warn, Advice)),
        ] {
            let delete = exchange(deleted, Some(delete_status));
            let judgement = judge(&exchange(sent, status), &delete);
            assert_eq!(judgement.severity(), expected, "{}", judgement.ruling);
        }
    }
}
