//! What only the source code can say. Debug info gives all of a `select!` the line of the macro.

use std::path::Path;

use crate::trace::Site;

/// No one looks further than this for what a line is about.
const NEARBY_LINES: u32 = 60;
const LONGEST_SELECT: usize = 64 << 10;

/// One branch of a `select!`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Branch {
    pub(crate) line: u32,
    /// What it waits for, as it is written.
    pub(crate) future: String,
}

/// It is empty if the file has gone.
fn read(site: Site, workspace: &Path) -> String {
    let bytes = std::fs::read(workspace.join(site.file)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The numbers of the lines of `site`'s file that have one of `words`, outside a comment.
fn lines_with(words: &[&str], site: Site, workspace: &Path) -> Vec<u32> {
    let has_one = |line: &str| {
        let code = line.split("//").next().unwrap_or_default();
        !code.trim_start().starts_with("use ") && words.iter().any(|word| code.contains(word))
    };
    let text = read(site, workspace);
    let lines = text.lines().zip(1..).filter(|(line, _)| has_one(line));
    lines.map(|(_, number)| number).collect()
}

pub(super) fn is_a_select(site: Site, workspace: &Path) -> bool {
    lines_with(&["select!"], site, workspace).contains(&site.line)
}

/// The `select!` between two lines, if there is just one.
pub(super) fn select_between(before: Site, after: Site, workspace: &Path) -> Option<Site> {
    let mut lines = lines_with(&["select!"], before, workspace);
    lines.retain(|line| before.file == after.file && (before.line..=after.line).contains(line));
    match lines[..] {
        [line] => Some(Site { line, ..before }),
        _ => None,
    }
}

/// The nearest line up to `site` that names a hashed collection.
pub(super) fn map_before(site: Site, workspace: &Path) -> Option<Site> {
    let lines = lines_with(&["HashMap", "HashSet"], site, workspace);
    let nearby = site.line.saturating_sub(NEARBY_LINES)..=site.line;
    let line = lines.into_iter().rfind(|line| nearby.contains(line))?;
    Some(Site { line, ..site })
}

/// None, if there is no `select!` on that line.
pub(super) fn branches(site: Site, workspace: &Path) -> Vec<Branch> {
    branches_in(&read(site, workspace), site.line)
}

fn branches_in(text: &str, line: u32) -> Vec<Branch> {
    let mut lines = text
        .split_inclusive('\n')
        .skip(line.saturating_sub(1) as usize);
    let Some((_, first)) = lines.next().and_then(|first| first.split_once("select!")) else {
        return Vec::new();
    };
    let body = Vec::from_iter(
        first
            .chars()
            .chain(lines.flat_map(str::chars))
            .take(LONGEST_SELECT),
    );
    let (mut branches, mut depth, mut at) = (Vec::new(), 0, 0);
    // Just past the last `=` that stands between a pattern and a future.
    let mut future = None;
    while at < body.len() {
        let mut next = at + length_of_token(&body[at..]);
        match body[at..] {
            ['(' | '[' | '{', ..] => depth += 1,
            [')' | ']' | '}', ..] if depth <= 1 => return branches,
            [')' | ']' | '}', ..] => depth -= 1,
            ['=' | '!' | '<' | '>', '=', ..] => next += 1,
            ['=', '>', ..] if depth == 1 => {
                let head = future
                    .take()
                    .map(|from| (from, String::from_iter(&body[from..at])));
                if let Some((from, head)) =
                    head.filter(|(_, head)| head.split_whitespace().last() != Some("else"))
                {
                    let future = head.split(", if ").next().unwrap_or_default();
                    branches.push(Branch {
                        line: line + body[..from].iter().filter(|&&c| c == '\n').count() as u32,
                        future: Vec::from_iter(future.split_whitespace()).join(" "),
                    });
                }
            }
            ['=', ..] if depth == 1 => future = Some(next),
            _ => {}
        }
        at = next;
    }
    Vec::new()
}

/// How much to step over: a whole comment, string or character, or else one sign.
fn length_of_token(text: &[char]) -> usize {
    let past = |from: usize, end: &[char]| {
        let found = text
            .get(from..)
            .unwrap_or_default()
            .windows(end.len())
            .position(|part| part == end);
        found.map_or(text.len(), |at| from + at + end.len())
    };
    match text {
        ['/', '/', ..] => past(2, &['\n']),
        ['/', '*', ..] => past(2, &['*', '/']),
        ['\'', '\\', ..] => past(3, &['\'']),
        ['\'', _, '\'', ..] => 3,
        ['r', '"', ..] => past(2, &['"']),
        ['r', '#', '"', ..] => past(3, &['"', '#']),
        ['"', ..] => {
            let mut at = 1;
            while text.get(at).is_some_and(|&c| c != '"') {
                at += if text[at] == '\\' { 2 } else { 1 };
            }
            at + 1
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, line: u32) -> Vec<(u32, String)> {
        let branches = branches_in(text, line).into_iter();
        branches
            .map(|branch| (branch.line, branch.future))
            .collect()
    }

    #[test]
    fn branches_are_found_among_all_that_looks_like_one() {
        let text = r##"fn f() {
            let x = tokio::select! { // a = b => c
                Some(Job { id: 1..=3 }) = jobs.recv(), if n >= 1 && m == 2 => total = 5,
                _ = sleep(ms(1)) => { match a { _ => println!("}} \" => {}", '}') } }
                /* _ = never() => {} */
                r = &mut
                    stop => count += r#"" = ) =>"#.len(),
                else => done = true,
            };
        }"##;
        let expected = [(3, "jobs.recv()"), (4, "sleep(ms(1))"), (6, "&mut stop")];
        let expected = expected.map(|(line, future)| (line, future.to_owned()));
        assert_eq!(read(text, 2), expected);
        assert_eq!(read(&text.replace('\n', "\r\n"), 2), expected);
    }

    #[test]
    fn source_that_has_changed_has_no_branches() {
        assert_eq!(read("select! { a = b => c, d = e => f }", 1).len(), 2);
        assert_eq!(read("select! { a = b => c, d = e => \"", 1), []);
        assert_eq!(read("\nselect! { a = b => c }", 1), []);
        assert_eq!(read("", 9), []);
    }
}
