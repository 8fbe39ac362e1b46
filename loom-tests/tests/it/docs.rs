//! The loom sample in docs/model-checking.md is an excerpt, so a doctest cannot compile it.

#[test]
fn the_page_quotes_the_code_that_runs() {
    let unix = |text: &str| text.replace("\r\n", "\n");
    let page = unix(include_str!("../../../docs/model-checking.md"));
    let sample = page
        .split("```")
        .find_map(|part| part.strip_prefix("rust\n"))
        .expect("the page has a loom sample");
    assert!(
        unix(include_str!("published.rs")).contains(sample),
        "out of date:\n{sample}"
    );
}
