//! How much memory JSON takes as a `Value`, found without building one.
//!
//! Its length says little: `{"":0},` is 7 bytes, and about 700 once parsed.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// What the allocator may add to a block.
const BLOCK: usize = 32;
const VALUE: usize = size_of::<Value>();
const ENTRY: usize = size_of::<String>() + VALUE;
/// Whether some crate in the build has turned on serde_json's `preserve_order`, which makes each object an `IndexMap`.
const PRESERVES_ORDER: bool =
    size_of::<Map<String, Value>>() != size_of::<BTreeMap<String, Value>>();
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
        Value::String(text) => string(text.len()),
        Value::Array(items) => (0..)
            .zip(items)
            .map(|(at, it)| item(at, VALUE) + weight_of(it))
            .sum(),
        Value::Object(fields) => (0..)
            .zip(fields)
            .map(|(at, (key, it))| member(at) + string(key.len()) + weight_of(it))
            .sum(),
        _ => 0,
    }
}

pub(super) fn string(len: usize) -> usize {
    if len == 0 { 0 } else { len + BLOCK }
}

/// What an array grows by for its item at `index`, of `size` bytes: it starts with room for 4, and doubles.
pub(super) fn item(index: usize, size: usize) -> usize {
    match index {
        0 => 4 * size + BLOCK,
        4.. if index.is_power_of_two() => index * size,
        _ => 0,
    }
}

/// The same for an object in a `Value`.
fn member(index: usize) -> usize {
    if PRESERVES_ORDER {
        indexed_entry(index)
    } else {
        entry(index, ENTRY)
    }
}

/// The same for an `IndexMap`, which has room for 3 entries, then for 7, and then doubles.
fn indexed_entry(index: usize) -> usize {
    // Each entry keeps its hash, and has a place in a table of indices that is never full.
    let slot = ENTRY + 3 * size_of::<usize>();
    match index {
        0 => 3 * slot + 2 * BLOCK,
        3 => 4 * slot,
        _ if index.is_multiple_of(7) && (index / 7).is_power_of_two() => index * slot,
        _ => 0,
    }
}

/// The same for a `BTreeMap`, where `size` is that of a key and its value.
pub(super) fn entry(index: usize, size: usize) -> usize {
    // A B-tree node has room for 11 entries, and at least 5 once the map has several nodes.
    let node = 12 * size + 2 * BLOCK;
    match index {
        0 => node,
        1..11 => 0,
        11 => 2 * node,
        _ => node / 5,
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
        self.add(string(text.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while items.next_element_seed(&mut *self)?.is_some() {
            self.add(item(index, VALUE))?;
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
            self.add(member(index))?;
            fields.next_value_seed(&mut *self)?;
        }
        Ok(())
    }
}
