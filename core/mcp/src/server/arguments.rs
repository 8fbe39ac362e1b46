//! A tool's arguments as a type of its own.

use serde::de::DeserializeOwned;

use super::request::Request;
use super::tool::ToolResult;
use crate::wire::{RpcError, excerpt};

/// The revision in which bad arguments are a protocol error. Later ones make them a result, for the model to read.
const STRICT_VERSION: &str = "2025-06-18";

/// The arguments, or the answer that the request is due in place of its handler's.
pub(super) fn parse<A: DeserializeOwned>(
    request: &Request,
) -> Result<A, Result<ToolResult, RpcError>> {
    let json = match request.arguments() {
        "null" => "{}",
        json => json,
    };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let text = error.to_string();
            // A position within the arguments means nothing to the client, which has the path.
            let cause = text
                .rsplit_once(" at line ")
                .map_or(&*text, |(cause, _)| cause);
            let message = format!("invalid arguments: {}", excerpt(cause));
            match &request.handshake {
                Some(handshake) if handshake.version == STRICT_VERSION => {
                    Err(RpcError::invalid_params(message))
                }
                _ => Ok(ToolResult::error(message)),
            }
        },
    )
}
