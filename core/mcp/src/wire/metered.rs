//! Counts the memory of a user's type while it is deserialized.
//!
//! A type may take a fraction of what a `Value` would, or be one. Only its own `Deserialize` shows which, so this stands between
//! that and the parser. It takes a sequence for a `Vec` and a map for a `BTreeMap`, and what the type skips is free.

use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::weight::{entry, item, string};

pub(crate) trait Meter {
    /// Whether there is room for this many more bytes.
    fn admit(&self, bytes: usize) -> bool;
}

/// A deserializer, or any of the things that one hands out or is handed.
pub(crate) struct Metered<'m, T> {
    inner: T,
    meter: &'m dyn Meter,
    /// It reads a struct or a tuple, whose fields are counted as one block.
    is_fixed: bool,
    /// How many items or entries it has read.
    count: usize,
    key_size: usize,
}

impl<'m, T> Metered<'m, T> {
    pub(crate) fn new(inner: T, meter: &'m dyn Meter) -> Self {
        Self {
            inner,
            meter,
            is_fixed: false,
            count: 0,
            key_size: 0,
        }
    }

    fn wrap<U>(&self, inner: U) -> Metered<'m, U> {
        Metered::new(inner, self.meter)
    }

    fn fixed(mut self, is_fixed: bool) -> Self {
        self.is_fixed = is_fixed;
        self
    }

    fn charge<E: Error>(&self, bytes: usize) -> Result<(), E> {
        if self.meter.admit(bytes) {
            Ok(())
        } else {
            Err(E::custom("there is no room"))
        }
    }
}

macro_rules! forward_hints {
    (is_fixed = $is_fixed:literal: $($method:ident($($name:ident: $type:ty),*))*) => {
        $(fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            let visitor = self.wrap(visitor).fixed($is_fixed);
            self.inner.$method($($name,)* visitor)
        })*
    };
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Metered<'_, D> {
    type Error = D::Error;

    forward_hints! { is_fixed = false:
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_hints! { is_fixed = true:
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_identifier(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Metered<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<S::Value, D::Error> {
        let json = self.wrap(json);
        self.inner.deserialize(json)
    }
}

/// Forwards the visits that serde_json makes with a scalar. `$bytes` is what `$value` takes on the heap.
macro_rules! forward_scalars {
    (|$value:ident| $bytes:expr; $($method:ident($type:ty))*) => {
        $(fn $method<E: Error>(self, $value: $type) -> Result<V::Value, E> {
            self.charge($bytes)?;
            self.inner.$method($value)
        })*
    };
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Metered<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    forward_scalars! { |number| 0;
        visit_bool(bool) visit_i64(i64) visit_i128(i128) visit_u64(u64) visit_u128(u128) visit_f32(f32) visit_f64(f64)
    }
    forward_scalars! { |text| string(text.len());
        visit_str(&str) visit_borrowed_str(&'de str) visit_string(String) visit_bytes(&[u8]) visit_borrowed_bytes(&'de [u8])
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, json: D) -> Result<V::Value, D::Error> {
        let json = self.wrap(json);
        self.inner.visit_some(json)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, json: D) -> Result<V::Value, D::Error> {
        let json = self.wrap(json);
        self.inner.visit_newtype_struct(json)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.charge(self.own_block())?;
        let items = self.wrap(items).fixed(self.is_fixed);
        self.inner.visit_seq(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.charge(self.own_block())?;
        let fields = self.wrap(fields).fixed(self.is_fixed);
        self.inner.visit_map(fields)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<V::Value, A::Error> {
        let data = self.wrap(data);
        self.inner.visit_enum(data)
    }
}

impl<'de, V: Visitor<'de>> Metered<'_, V> {
    /// A struct may be in a `Box`, where the size of its container would miss it.
    fn own_block(&self) -> usize {
        if self.is_fixed {
            size_of::<V::Value>()
        } else {
            0
        }
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let element = self.inner.next_element_seed(self.wrap(seed))?;
        if element.is_some() && !self.is_fixed {
            self.charge(item(self.count, size_of::<S::Value>()))?;
            self.count += 1;
        }
        Ok(element)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.key_size = size_of::<S::Value>();
        self.inner.next_key_seed(self.wrap(seed))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        if !self.is_fixed {
            self.charge(entry(self.count, self.key_size + size_of::<S::Value>()))?;
            self.count += 1;
        }
        self.inner.next_value_seed(self.wrap(seed))
    }
}

impl<'de, 'm, A: EnumAccess<'de>> EnumAccess<'de> for Metered<'m, A> {
    type Error = A::Error;
    type Variant = Metered<'m, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(seed)?;
        Ok((name, Metered::new(variant, self.meter)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        let seed = self.wrap(seed);
        self.inner.newtype_variant_seed(seed)
    }

    forward_hints! { is_fixed = true:
        tuple_variant(len: usize)
        struct_variant(fields: &'static [&'static str])
    }
}
