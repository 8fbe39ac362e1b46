/// Escapes what a terminal would act on, what reorders text, and what XML cannot hold.
pub(crate) fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}' => {
            c.escape_default().to_string()
        }
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}
