//! The loom samples in docs/model-checking.md span two crates, so a doctest cannot compile them.

#[test]
fn the_page_quotes_the_code_that_runs() {
    let unix = |text: &str| text.replace("\r\n", "\n");
    let page = unix(include_str!("../../../docs/model-checking.md"));
    let sources = [
        include_str!("../../examples/own_rule/outbox.rs"),
        include_str!("own_rule.rs"),
        include_str!("published.rs"),
    ]
    .map(unix);
    let samples: Vec<_> = page
        .split("```")
        .filter_map(|part| part.strip_prefix("rust\n"))
        .collect();
    assert_eq!(samples.len(), 4);
    for sample in samples {
        assert!(
            sources.iter().any(|source| source.contains(sample)),
            "out of date:\n{sample}"
        );
    }
}
