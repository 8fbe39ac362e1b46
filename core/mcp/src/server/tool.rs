use serde_json::{Value, json};

/// A tool as `tools/list` shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub(super) name: String,
    pub(super) listing: Value,
}

impl Tool {
    /// A tool with no declared arguments.
    pub fn new(name: &str, description: &str) -> Self {
        let listing = json!({ "name": name, "description": description, "inputSchema": { "type": "object" } });
        Self {
            name: name.to_owned(),
            listing,
        }
    }

    /// The JSON Schema of its arguments. The server only lists it: [`typed_tool`](crate::Server::typed_tool) checks them.
    #[must_use]
    pub fn input_schema(self, schema: Value) -> Self {
        self.field("inputSchema", schema)
    }

    /// Any other field of the listing, such as `title`, `annotations` or `outputSchema`.
    #[must_use]
    pub fn field(mut self, key: &str, value: Value) -> Self {
        self.listing[key] = value;
        self
    }
}

/// What a tool returns.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult(pub(super) Value);

impl ToolResult {
    /// One block of text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::content([json!({ "type": "text", "text": text.into() })])
    }

    /// A failure for the model to read: text with `isError`.
    pub fn error(text: impl Into<String>) -> Self {
        Self::text(text).field("isError", json!(true))
    }

    /// Any content blocks.
    pub fn content(blocks: impl IntoIterator<Item = Value>) -> Self {
        Self(json!({ "content": blocks.into_iter().collect::<Value>() }))
    }

    /// Any other field of the result, such as `structuredContent`.
    #[must_use]
    pub fn field(mut self, key: &str, value: Value) -> Self {
        self.0[key] = value;
        self
    }
}
