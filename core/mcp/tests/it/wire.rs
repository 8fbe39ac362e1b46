use lastorders_mcp::wire::{Id, LineDecoder, Message, RpcError, SseDecoder, code, header};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::kit::ms;

#[test]
fn each_kind_of_bad_message_gets_its_code() {
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"m","params":{}"#,
        "[".repeat(100_000)
    );
    let cases: [(&[u8], i64, Option<i64>); 12] = [
        (b"{", code::PARSE_ERROR, None),
        (b"\"\xff\"", code::PARSE_ERROR, None),
        (deep.as_bytes(), code::PARSE_ERROR, None),
        (
            br#"[{"jsonrpc":"2.0","id":1,"method":"m"}]"#,
            code::INVALID_REQUEST,
            None,
        ),
        (b"7", code::INVALID_REQUEST, None),
        (br#"{"id":1,"method":"m"}"#, code::INVALID_REQUEST, Some(1)),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":4}"#,
            code::INVALID_REQUEST,
            Some(1),
        ),
        (
            br#"{"jsonrpc":"2.0","id":null,"method":"m"}"#,
            code::INVALID_REQUEST,
            None,
        ),
        (
            br#"{"jsonrpc":"2.0","id":1.5,"method":"m"}"#,
            code::INVALID_REQUEST,
            None,
        ),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":"m","params":[]}"#,
            code::INVALID_PARAMS,
            Some(1),
        ),
        // A reply's id belongs to the other side's requests, so the error must not repeat it.
        (
            br#"{"jsonrpc":"2.0","id":1,"result":{},"error":{"code":1}}"#,
            code::INVALID_REQUEST,
            None,
        ),
        (
            br#"{"jsonrpc":"2.0","result":{}}"#,
            code::INVALID_REQUEST,
            None,
        ),
    ];
    for (bytes, code, id) in cases {
        let invalid = Message::parse(bytes).unwrap_err();
        assert_eq!(
            (invalid.error.code, invalid.id),
            (code, id.map(Id::from)),
            "{}",
            invalid.error
        );
    }
}

#[test]
fn harmless_differences_are_accepted() {
    let odd = Message::parse(br#"{"jsonrpc":"2.0","method":"m","params":[1]}"#);
    assert_eq!(odd, Ok(Message::notification("m", Value::Null)));

    let mut lines = LineDecoder::default();
    lines.push(
        b"\xef\xbb\xbf{\"jsonrpc\":\"2.0\",\"id\":7.0,\"method\":\"m\",\"params\":null}\r\n\r\n \n",
    );
    assert_eq!(
        lines.next_message(),
        Some(Ok(Message::request(7, "m", Value::Null)))
    );
    assert_eq!(lines.next_message(), None);
}

#[test]
fn an_overlong_line_is_refused_once_before_it_ends() {
    let mut lines = LineDecoder::new(4);
    lines.push(b"1234\r\n12345");
    assert_eq!(lines.next_line(), Some(Ok(b"1234".to_vec())));
    assert!(
        lines
            .next_line()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("limit of 4 bytes")
    );
    lines.push(b"67890\nok\n");
    assert_eq!(lines.next_line(), Some(Ok(b"ok".to_vec())));
}

#[test]
fn events_are_read_with_any_line_ending_and_past_an_overlong_one() {
    let mut events = SseDecoder::new(8);
    events.push(b": hi\r\n\r\nid: 4\rretry: 250\rdata: a\rdata:b\r\rdata: 0123456789012345678901234\ndata: rest\n\ndata: c\n\n");
    let first = events.next_event().unwrap().unwrap();
    assert_eq!(
        (first.id.as_deref(), first.retry, &first.data[..]),
        (Some("4"), Some(ms(250)), &b"a\nb"[..])
    );
    assert!(events.next_event().unwrap().is_err());
    assert_eq!(events.next_event().unwrap().unwrap().data, b"c");
    assert_eq!(events.next_event(), None);
}

fn message() -> impl Strategy<Value = Message> {
    let id = prop_oneof![
        any::<i64>().prop_map(Id::Number),
        any::<String>().prop_map(Id::Text)
    ];
    (0..4, id, "(?s).{0,12}").prop_map(|(kind, id, text)| match kind {
        0 => Message::request(id, &text, json!({ &text: [text] })),
        1 => Message::notification(&text, Value::Null),
        2 => Message::reply(id, Ok(json!({ "text": text }))),
        _ => Message::reply(id, Err(RpcError::new(-1, &text).with_data(json!(text)))),
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn messages_survive_any_cutting(messages in prop::collection::vec(message(), 0..5), cut in 1..40usize) {
        let (mut lines, mut events) = (LineDecoder::default(), SseDecoder::default());
        messages.iter().flat_map(Message::to_line).collect::<Vec<_>>().chunks(cut).for_each(|chunk| lines.push(chunk));
        messages.iter().flat_map(Message::to_event).collect::<Vec<_>>().chunks(cut).for_each(|chunk| events.push(chunk));
        for message in messages.into_iter().map(Ok).map(Some).chain([None]) {
            prop_assert_eq!(&lines.next_message(), &message);
            prop_assert_eq!(&events.next_message(), &message);
        }
    }

    #[test]
    fn garbage_does_not_harm_the_next_message(garbage in any::<Vec<u8>>(), message in message()) {
        let (mut lines, mut events) = (LineDecoder::default(), SseDecoder::default());
        lines.push(&[&garbage[..], b"\n", &message.to_line()].concat());
        events.push(&[&garbage[..], b"\n\n\n", &message.to_event()].concat());
        prop_assert_eq!(std::iter::from_fn(|| lines.next_message()).last(), Some(Ok(message.clone())));
        prop_assert_eq!(std::iter::from_fn(|| events.next_message()).last(), Some(Ok(message)));
    }

    #[test]
    fn any_name_stays_text_in_a_header(name in "( |=\\?base64\\?|\\?=|\r\n|.){0,6}") {
        let encoded = header::encode(&name);
        prop_assert!(encoded.bytes().all(|byte| (32..127).contains(&byte)) && encoded.trim() == encoded);
        prop_assert_eq!(header::decode(&encoded), Some(name));
    }
}
