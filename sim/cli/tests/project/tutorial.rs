//! Follows `docs/tutorial.md`: writes its files, applies its diffs and runs its commands.

use crate::scratch::Scratch;

const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");
/// That of each command, in order.
const STATUSES: [i32; 6] = [1, 1, 1, 0, 0, 0];

fn apply(project: &Scratch, diff: &str) {
    let side = |sign: char| {
        let lines = diff.lines().filter_map(|line| line.strip_prefix(sign));
        String::from_iter(lines.map(|line| format!("\n{line}"))) + "\n"
    };
    let (old, new) = (side('-'), side('+'));
    let mut files = ["Cargo.toml", "src/lib.rs"].into_iter();
    let file = files.find(|file| project.read(file).contains(&old));
    let file = file.unwrap_or_else(|| panic!("no file has {old}"));
    project.write(file, &project.read(file).replace(&old, &new));
}

#[test]
#[ignore = "builds tokio"]
fn its_commands_print_what_it_shows() {
    let project = Scratch::empty();
    let (mut token, mut statuses) = (String::new(), STATUSES.into_iter());
    for block in TUTORIAL.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", text) => project.write("Cargo.toml", text),
            ("rust", text) => project.write("src/lib.rs", text),
            ("diff", diff) => apply(&project, diff),
            ("console", session) => {
                let (command, shown) = session.split_once('\n').unwrap();
                let command = command.strip_prefix("$ lastorders ").unwrap();
                let ran = project.run(&command.replace("TOKEN", &token));
                let ran = ran.exits(statuses.next().unwrap());
                let shown = shown.lines().filter(|line| line.trim() != "...");
                let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
                let ran = shown.fold(ran, |ran, line| ran.says(&words(line)));
                if token.is_empty() {
                    let (_, rest) = ran.stdout.split_once("lastorders replay ").unwrap();
                    token = rest.split_whitespace().next().unwrap().into();
                }
            }
            (language, _) => panic!("the tutorial has a block of {language:?}"),
        }
    }
    assert_eq!(statuses.next(), None);
}
