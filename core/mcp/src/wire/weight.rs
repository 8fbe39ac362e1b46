//! How much memory JSON takes as a `Value`, found without building one.
//!
//! Its length says little: `{"":0},` is 7 bytes, and about 700 once parsed.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// What the allocator may add to a block.
const BLOCK: usize = 32;
const VALUE: usize = size_of::<Value>();
/// A B-tree node has room for 11 entries, and at least 5 once the map has several nodes.
const NODE: usize = 12 * (size_of::<String>() + VALUE) + 2 * BLOCK;
/// Under this key serde_json parses the inside of a string, which would escape the weighing.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Checks `json` as parsing it would, and weighs it. Past `limit` it stops, and gives the weight so far.
pub(super) fn weigh(json: &str, limit: usize) -> serde_json::Result<usize> {
    let mut scale = Scale {
        weight: 0,
        limit,
        is_key: false,
    };
    let mut reader = serde_json::Deserializer::from_str(json);
    match scale.deserialize(&mut reader).and_then(|()| reader.end()) {
        Err(error) if scale.weight <= limit => Err(error),
        _ => Ok(scale.weight),
    }
}

pub(crate) fn weight_of(value: &Value) -> usize {
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => (0..)
            .zip(items)
            .map(|(at, it)| item(at) + weight_of(it))
            .sum(),
        Value::Object(fields) => (0..)
            .zip(fields)
            .map(|(at, (key, it))| entry(at) + string(key) + weight_of(it))
            .sum(),
        _ => 0,
    }
}

fn string(text: &str) -> usize {
    if text.is_empty() {
        0
    } else {
        text.len() + BLOCK
    }
}

/// What an array grows by for its item at `index`: it starts with room for 4, and doubles.
fn item(index: usize) -> usize {
    match index {
        0 => 4 * VALUE + BLOCK,
        4.. if index.is_power_of_two() => index * VALUE,
        _ => 0,
    }
}

/// The same for an object.
fn entry(index: usize) -> usize {
    match index {
        0 => NODE,
        1..11 => 0,
        11 => 2 * NODE,
        _ => NODE / 5,
    }
}

struct Scale {
    weight: usize,
    limit: usize,
    is_key: bool,
}

impl Scale {
    fn add<E: Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.weight = self.weight.saturating_add(bytes);
        if self.weight > self.limit {
            Err(E::custom("too heavy"))
        } else {
            Ok(())
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Scale {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! weightless {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for &mut Scale {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON")
    }

    weightless! { visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64) }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if self.is_key && text == RESERVED_KEY {
            return Err(E::custom(format_args!(
                "the key {RESERVED_KEY:?} is reserved"
            )));
        }
        self.add(string(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while items.next_element_seed(&mut *self)?.is_some() {
            self.add(item(index))?;
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        for index in 0.. {
            self.is_key = true;
            let key = fields.next_key_seed(&mut *self)?;
            self.is_key = false;
            if key.is_none() {
                break;
            }
            self.add(entry(index))?;
            fields.next_value_seed(&mut *self)?;
        }
        Ok(())
    }
}
