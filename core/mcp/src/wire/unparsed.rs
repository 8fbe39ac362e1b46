//! A message kept as its text, with only the fields that route it parsed.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::message::{not_json, text_of};
use super::weight::weigh;
use super::{Id, Invalid, Message, RpcError, TASKS_EXTENSION, meta};
use Keep::{Fields, Kind, Scalar};

/// How much of a value goes in the outline.
enum Keep {
    /// Its type: a string, an array or an object is left empty.
    Kind,
    /// The same, but a string is kept.
    Scalar,
    /// These fields, if it is an object.
    Fields(&'static [(&'static str, Keep)]),
}

const MESSAGE: Keep = Fields(&[
    ("jsonrpc", Scalar),
    ("id", Scalar),
    ("method", Scalar),
    ("params", PARAMS),
    ("result", Kind),
    ("error", Fields(&[("code", Scalar), ("message", Scalar)])),
]);

const PARAMS: Keep = Fields(&[
    ("_meta", META),
    ("arguments", Kind),
    ("capabilities", Kind),
    ("name", Scalar),
    ("notifications", FILTER),
    ("progressToken", Scalar),
    ("protocolVersion", Scalar),
    ("requestId", Scalar),
    ("requestState", Scalar),
    ("taskId", Scalar),
    ("uri", Scalar),
]);

const FILTER: Keep = Fields(&[
    ("promptsListChanged", Kind),
    ("resourcesListChanged", Kind),
    ("toolsListChanged", Kind),
]);

const META: Keep = Fields(&[
    ("progressToken", Scalar),
    (meta::CLIENT_CAPABILITIES, CAPABILITIES),
    (meta::SUBSCRIPTION_ID, Scalar),
    (meta::VERSION, Scalar),
]);

const CAPABILITIES: Keep = Fields(&[
    ("elicitation", Fields(&[("form", Kind), ("url", Kind)])),
    ("extensions", Fields(&[(TASKS_EXTENSION, Kind)])),
    ("roots", Kind),
    ("sampling", Fields(&[("context", Kind), ("tools", Kind)])),
]);

pub(crate) struct Unparsed {
    /// The message with only the fields named above.
    pub(crate) outline: Message,
    pub(crate) text: Text,
}

impl Unparsed {
    /// Refuses what [`Message::parse`] refuses, unless the weight passes `limit` first. Such a text must not be parsed, and its
    /// outline has only what it takes to refuse it.
    pub(crate) fn read(mut bytes: Vec<u8>, limit: usize) -> Result<Self, Invalid> {
        let json = text_of(&bytes)?;
        let weight = weigh(json, limit).map_err(not_json)?;
        let outline = if weight > limit {
            heading(json).ok_or_else(|| RpcError::too_large(limit))?
        } else {
            Message::from_value(outline(json.trim_ascii_start(), &MESSAGE).map_err(not_json)?)?
        };
        bytes.drain(..bytes.len() - json.len());
        let json = String::from_utf8(bytes)
            .expect("it was just read as UTF-8")
            .into();
        Ok(Self {
            outline,
            text: Text { json, weight },
        })
    }
}

/// JSON that has been checked and weighed.
#[derive(PartialEq)]
pub(crate) struct Text {
    json: Box<str>,
    /// The memory that it takes once parsed.
    pub(crate) weight: usize,
}

impl Text {
    pub(crate) fn len(&self) -> usize {
        self.json.len()
    }

    /// The JSON under these keys, or `null`.
    pub(crate) fn at(&self, path: &[&str]) -> &str {
        self.find(path).unwrap_or("null")
    }

    fn find(&self, path: &[&str]) -> Option<&str> {
        path.iter()
            .try_fold(&*self.json, |json, key| members(json, &[key]).ok()?[0])
    }

    pub(crate) fn value_at(&self, path: &[&str]) -> Value {
        serde_json::from_str(self.at(path)).unwrap_or_default()
    }

    /// A copy of a part, for keeping without the rest.
    pub(crate) fn part(&self, path: &[&str]) -> Self {
        let json = self.at(path);
        let weight = weigh(json, usize::MAX).unwrap_or(self.weight);
        Self {
            json: json.into(),
            weight,
        }
    }

    /// Takes a part out, and leaves `null` in its place.
    pub(crate) fn take(&mut self, path: &[&str]) -> Option<Box<str>> {
        let part = self.find(path)?;
        let start = part.as_ptr().addr() - self.json.as_ptr().addr();
        let (before, after) = (&self.json[..start], &self.json[start + part.len()..]);
        let rest = [before, "null", after].concat();
        let part = part.into();
        self.weight = weigh(&rest, usize::MAX).unwrap_or(self.weight);
        self.json = rest.into();
        Some(part)
    }

    pub(crate) fn message(&self) -> Result<Message, Invalid> {
        Message::parse(self.json.as_bytes())
    }
}

/// The id and the method alone, which usually spares reading the bulk of the message.
fn heading(json: &str) -> Option<Message> {
    let mut found = [None; 2];
    // Stopping before the end of the object is an error to serde_json.
    let _ = Members {
        keys: &["id", "method"],
        found: &mut found,
        stops_early: true,
    }
    .read(json);
    let [id, method] = found.map(|json| outline(json?, &Scalar).ok());
    match (
        id.as_ref().and_then(Id::from_value),
        method.as_ref().and_then(Value::as_str),
    ) {
        (Some(id), Some(method)) => Some(Message::request(id, method, Value::Null)),
        (Some(id), None) => Some(Message::reply(id, Ok(Value::Null))),
        (None, _) => None,
    }
}

fn outline(json: &str, keep: &Keep) -> serde_json::Result<Value> {
    Ok(match (json.as_bytes().first(), keep) {
        (Some(b'{'), Fields(fields)) => {
            let keys: Vec<_> = fields.iter().map(|(key, _)| *key).collect();
            let mut kept = Map::new();
            for ((key, keep), member) in fields.iter().zip(members(json, &keys)?) {
                if let Some(member) = member {
                    kept.insert((*key).to_owned(), outline(member, keep)?);
                }
            }
            Value::Object(kept)
        }
        (Some(b'{'), _) => Value::Object(Map::new()),
        (Some(b'['), _) => Value::Array(Vec::new()),
        (Some(b'"'), Kind | Fields(_)) => Value::String(String::new()),
        _ => serde_json::from_str(json)?,
    })
}

/// The JSON under each key of an object. As in a `Value`, the last of two equal keys counts.
fn members<'a>(object: &'a str, keys: &[&str]) -> serde_json::Result<Vec<Option<&'a str>>> {
    let mut found = vec![None; keys.len()];
    Members {
        keys,
        found: &mut found,
        stops_early: false,
    }
    .read(object)?;
    Ok(found)
}

struct Members<'m, 'de> {
    keys: &'m [&'m str],
    found: &'m mut [Option<&'de str>],
    /// Whether to stop once each key has been seen.
    stops_early: bool,
}

impl<'de> Members<'_, 'de> {
    fn read(self, object: &'de str) -> serde_json::Result<()> {
        serde_json::Deserializer::from_str(object).deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Members<'_, 'de> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while (!self.stops_early || self.found.contains(&None))
            && let Some((key, value)) = fields.next_entry::<String, &RawValue>()?
        {
            if let Some(index) = self.keys.iter().position(|wanted| *wanted == key) {
                self.found[index] = Some(value.get());
            }
        }
        Ok(())
    }
}
