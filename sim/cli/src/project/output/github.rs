//! GitHub's workflow commands, which put each finding beside its line in a pull request.

use std::path::{Path, PathBuf};

use lastorders_format::text::clipped;

use super::causes::ranked;
use crate::project::reports::Finding;
use crate::project::summary::{Row, Summary, Verdict};
use crate::project::text::{printable, printable_lines};

/// GitHub keeps this many of each level from a step, and this many characters of each.
const MOST_ANNOTATIONS: usize = 10;
const LONGEST_MESSAGE: usize = 4096;
const LONGEST_TITLE: usize = 255;
const CUT: &str = "\n... the log has the rest";

struct Annotation {
    /// The `file` and `line` properties, if there is a place.
    place: String,
    title: String,
    /// Its first line is the one that must not be lost.
    text: String,
}

impl Annotation {
    fn of_reason(row: &Row) -> Option<Self> {
        Some(Self {
            place: String::new(),
            title: row.search.title.clone(),
            text: row.reason()?,
        })
    }

    fn command(&self, level: &str) -> String {
        let title = property(&clipped(&printable(&self.title), LONGEST_TITLE));
        format!(
            "::{level} {}title={title}::{}\n",
            self.place,
            message(&fitted(&self.text))
        )
    }
}

pub(super) fn render(summary: &Summary, workspace: &Path) -> String {
    let repository = repository(workspace);
    let mut errors = Vec::new();
    let annotation = |row: &Row, finding: &Finding| Annotation {
        place: place(finding, workspace, &repository).unwrap_or_default(),
        title: format!("{} ({})", finding.heading(), row.search.title),
        text: replay_line_first(finding),
    };
    for row in summary.rows_with(Verdict::Fail) {
        errors.extend(
            row.search
                .findings
                .iter()
                .map(|finding| annotation(row, finding)),
        );
        errors.extend(Annotation::of_reason(row).filter(|_| row.search.error.is_some()));
    }
    let causes = ranked(summary.rows.iter().filter(|row| row.is_newly_flaky()));
    errors.extend(
        causes
            .iter()
            .map(|entry| annotation(entry.first.row, entry.first.finding)),
    );
    errors.extend((summary.rows_with(Verdict::Broken)).filter_map(Annotation::of_reason));
    let unjudged = [Verdict::Incomplete, Verdict::Skipped].into_iter();
    let unjudged = unjudged.flat_map(|verdict| summary.rows_with(verdict));
    let warnings = unjudged.filter_map(Annotation::of_reason).collect();
    commands("error", errors) + &commands("warning", warnings)
}

/// Text that the runner cannot take for a command. It looks for `::` after any spaces at the start
/// of a line, and for the older `##[` anywhere in one.
pub(super) fn inert(text: &str) -> String {
    let inert_line = |line: &str| match line.trim_start().starts_with("::") {
        true => line.replacen("::", r":\:", 1),
        false => line.to_owned(),
    };
    let lines = text.split_inclusive('\n').map(inert_line);
    String::from_iter(lines).replace("##[", r"##\[")
}

/// Those that GitHub would drop share the last one.
fn commands(level: &str, mut annotations: Vec<Annotation>) -> String {
    if annotations.len() > MOST_ANNOTATIONS {
        let others = annotations.split_off(MOST_ANNOTATIONS - 1);
        let entry = |other: &Annotation| {
            let first = other.text.lines().next().unwrap_or_default();
            format!("{first}\n  {}\n", printable(&other.title))
        };
        annotations.push(Annotation {
            place: String::new(),
            title: format!("{} more", others.len()),
            text: others.iter().map(entry).collect(),
        });
    }
    annotations.iter().map(|each| each.command(level)).collect()
}

fn replay_line_first(finding: &Finding) -> String {
    let Some(replay) = &finding.replay else {
        return finding.text.clone();
    };
    let others = finding.text.lines().filter(|line| !line.ends_with(replay));
    format!(
        "replay:  {replay}\n\n{}",
        Vec::from_iter(others).join("\n").trim_end()
    )
}

/// Drops whole lines, since half a token in the log would be an error for `lastorders replay`.
fn fitted(text: &str) -> String {
    let mut text = printable_lines(text);
    // No way of counting characters gives more than there are bytes.
    if text.len() > LONGEST_MESSAGE {
        let breaks = text.match_indices('\n').map(|(at, _)| at).enumerate();
        let fitting = breaks.take_while(|&(nth, at)| nth == 0 || at + CUT.len() <= LONGEST_MESSAGE);
        if let Some((_, end)) = fitting.last() {
            text.replace_range(end.., CUT);
        }
    }
    text
}

/// Annotations take paths from the root of the repository, where reports take the workspace's.
fn repository(workspace: &Path) -> PathBuf {
    let git = workspace.ancestors().find(|f| f.join(".git").exists());
    let checkout = std::env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
    let checkout = checkout.filter(|folder| workspace.starts_with(folder));
    (git.map(Path::to_owned).or(checkout)).unwrap_or_else(|| workspace.to_owned())
}

/// The fault's site. If that is in a dependency, the nearest of the user's own lines that led there.
fn place(finding: &Finding, workspace: &Path, repository: &Path) -> Option<String> {
    let tasks = finding.culprits().flat_map(|task| finding.lineage(task));
    let sites = tasks.flat_map(|task| [&task.site].into_iter().chain(&task.waiting_at));
    let sites = [&finding.site].into_iter().chain(sites);
    sites.into_iter().find_map(|site| {
        // A wait site goes on to say what the task waits on.
        let (file, line) = site.split(" on ").next()?.rsplit_once(':')?;
        let file = Some(workspace.join(file)).filter(|file| file.is_file())?;
        let file = property(file.strip_prefix(repository).ok()?.to_str()?);
        Some(format!("file={file},line={},", line.parse::<u32>().ok()?))
    })
}

fn message(text: &str) -> String {
    let text = printable_lines(text);
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    let text = message(&printable(text));
    text.replace(':', "%3A").replace(',', "%2C")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_site_in_a_dependency_gives_way_to_the_users_own() {
        let task = |id: usize, site| {
            json!({"id": id, "node": 0, "parent": id.checked_sub(1), "site": site,
                "started_ms": 0, "at_fault": id == 1, "waiting_at": []})
        };
        let site = "dep-1.0.0/src/lib.rs:9";
        let finding = json!({"site": site, "tasks": [task(0, "src/lib.rs:3"), task(1, site)]});
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut finding: Finding = serde_json::from_value(finding).unwrap();
        let place = |finding: &Finding| place(finding, workspace, workspace.parent().unwrap());
        assert!(place(&finding).unwrap().ends_with("/src/lib.rs,line=3,"));
        finding.tasks[1].waiting_at = vec![format!("src/lib.rs:5 on a timer in {site}")];
        assert!(place(&finding).unwrap().ends_with("/src/lib.rs,line=5,"));
    }

    const REPLAY: &str = "LASTORDERS_REPLAY=v1.ieod42cu7000007nvrngc001okv0 cargo test t";

    fn annotation(number: usize, timeline_lines: usize) -> Annotation {
        let mut finding = Finding::default();
        let timeline = "  0 ms  é\u{1b}\n".repeat(timeline_lines);
        finding.text = format!("leak: x\n{timeline}\n  replay:  {REPLAY}{number}");
        finding.replay = Some(format!("{REPLAY}{number}"));
        Annotation {
            place: String::new(),
            title: "t".into(),
            text: replay_line_first(&finding),
        }
    }

    #[test]
    fn a_long_report_loses_its_end_and_keeps_its_replay_line() {
        let start = format!("::error title=t::replay:  {REPLAY}0%0A%0Aleak: x");
        assert_eq!(annotation(0, 0).command("error"), format!("{start}\n"));
        let long = annotation(0, 1000).command("error");
        assert!(long.starts_with(&start) && long.ends_with("the log has the rest\n"));
        let shown = long["::error title=t::".len()..]
            .trim_end()
            .replace("%0A", "\n");
        assert!((4000..=LONGEST_MESSAGE).contains(&shown.len()));
    }

    #[test]
    fn findings_past_the_tenth_keep_their_replay_lines() {
        for count in [10, 11, 25] {
            let text = commands("error", (0..count).map(|n| annotation(n, 1000)).collect());
            assert_eq!(text.lines().count(), MOST_ANNOTATIONS);
            assert!((0..count).all(|n| text.contains(&format!("{REPLAY}{n}%0A"))));
        }
    }

    #[test]
    fn text_cannot_start_another_command() {
        assert_eq!(message("5%\n::error::\rx"), r"5%25%0A::error::\rx");
        let report = inert("a::b\n   ::set-output name=x::1\nso ##[error]no\n");
        assert_eq!(
            report,
            "a::b\n   :\\:set-output name=x::1\nso ##\\[error]no\n"
        );
        assert_eq!(property("a::b,c\nd"), r"a%3A%3Ab%2Cc\nd");
    }
}
