//! GitHub's workflow commands, which put each finding beside its line in a pull request.

use std::path::{Path, PathBuf};

use crate::project::reports::Finding;
use crate::project::summary::{Summary, Verdict};
use crate::project::text::{printable, printable_lines};

pub(super) fn render(summary: &Summary, workspace: &Path) -> String {
    let repository = repository(workspace);
    let mut text = String::new();
    for row in &summary.rows {
        let title = &row.search.title;
        for finding in (row.search.findings.iter()).filter(|_| row.verdict == Verdict::Fail) {
            let place = place(finding, workspace, &repository).unwrap_or_default();
            let title = property(&format!("{} ({title})", finding.heading()));
            text += &format!("::error {place}title={title}::{}\n", message(&finding.text));
        }
        if let (Verdict::Incomplete, Some(reason)) = (row.verdict, row.reason()) {
            text += &format!(
                "::warning title={}::{}\n",
                property(title),
                message(&reason)
            );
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

    #[test]
    fn text_cannot_start_another_command() {
        assert_eq!(message("5%\n::error::\rx"), r"5%25%0A::error::\rx");
        assert_eq!(property("a::b,c\nd"), r"a%3A%3Ab%2Cc\nd");
    }
}
