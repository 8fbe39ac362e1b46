//! Users' files as text.

use encoding_rs::UTF_8;

/// Reads text as editors and shells save it, and gives it `\n` line endings.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _, _) = UTF_8.decode(bytes);
    // Joining files leaves marks in the middle, and a shell's `>>` leaves UTF-16's zero bytes.
    text.replace(['\u{FEFF}', '\0'], "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wide(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_unicode_form_gives_the_same_text() {
        let text = "\u{FEFF}é\r\n\u{FEFF}上\rc\n";
        let forms = [
            text.into(),
            wide(text, u16::to_le_bytes),
            wide(text, u16::to_be_bytes),
        ];
        for form in forms {
            assert_eq!(decode(&form), "é\n上\nc\n");
        }
    }

    #[test]
    fn ascii_survives_utf16_that_has_no_mark() {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(decode(&wide("a\r\nb", unit)), "a\nb");
            assert_eq!(
                decode(&[b"a\n", &wide("b\r\n", unit)[..]].concat()),
                "a\nb\n"
            );
        }
    }
}
