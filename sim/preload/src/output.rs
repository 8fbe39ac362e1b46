//! Reads what the program's own std and libtest print, which is all that they tell of a failure.

use lastorders_engine::Site;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Panic {
    pub(crate) site: Site,
    pub(crate) message: String,
}

/// Whether std's default panic hook would start its text like this.
pub(crate) fn starts_a_panic(bytes: &[u8]) -> bool {
    bytes.trim_ascii_start().starts_with(b"thread '")
}

/// Reads `thread 'NAME' panicked at FILE:LINE:COLUMN:`, and the message below it.
pub(crate) fn panic_in(text: &str) -> Option<Panic> {
    let (_, rest) = text.split_once(" panicked at ")?;
    let (place, message) = rest.split_once(":\n")?;
    let (place, _column) = place.rsplit_once(':')?;
    let (file, line) = place.rsplit_once(':')?;
    let hint = message.rfind("\nnote: run with `RUST_BACKTRACE=");
    Some(Panic {
        site: Site::interned(file, line.parse().ok()?),
        message: message[..hint.unwrap_or(message.len())].trim_end().into(),
    })
}

/// Reads `test NAME ... ok`. Returns the name, and whether the test has passed.
pub(crate) fn result_in(line: &str) -> Option<(&str, bool)> {
    let (name, result) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let name = name.strip_suffix(" - should panic").unwrap_or(name);
    Some((name, !result.starts_with("FAILED")))
}

/// What libtest says of a `#[should_panic]` test that has failed.
pub(crate) fn note_in(output: &str) -> Option<String> {
    let (_, note) = output.split_once(" ----\nnote: ")?;
    Some(note.split("\n\n").next()?.trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_read_with_or_without_its_threads_number() {
        let hint = "note: run with `RUST_BACKTRACE=1` environment variable\n";
        for (number, hint) in [("", ""), (" (41)", hint)] {
            let text = format!("\nthread 'a::b'{number} panicked at c:d.rs:7:5:\nno:\n 1\n{hint}");
            let panic = panic_in(&text).unwrap();
            assert!(starts_a_panic(text.as_bytes()));
            assert_eq!(panic.site.to_string(), "c:d.rs:7");
            assert_eq!(panic.message, "no:\n 1");
        }
        assert_eq!(panic_in("thread 'a' is late"), None);
    }

    #[test]
    fn only_a_tests_own_line_is_a_result() {
        assert_eq!(result_in("test a::b ... ok"), Some(("a::b", true)));
        let failed = result_in("test a - should panic ... FAILED");
        assert_eq!(failed, Some(("a", false)));
        assert_eq!(result_in("test result: FAILED. 0 passed"), None);
        assert_eq!(result_in("test a has been running for over 60"), None);
        let output = "\n---- a stdout ----\nnote: test did not panic\n\nfailures:\n";
        assert_eq!(note_in(output).as_deref(), Some("test did not panic"));
    }
}
