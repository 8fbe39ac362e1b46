#[tokio::test]
async fn flaky() {
    let tables = std::collections::HashSet::from([1, 2, 3]); // cause
    //fixed= let tables = std::collections::BTreeSet::from([1, 2, 3]);
    let first = tokio::select! {
        first = async { tables.iter().next() } => first,
        () = std::future::pending() => None,
    };
    assert_ne!(first, Some(&3));
}
