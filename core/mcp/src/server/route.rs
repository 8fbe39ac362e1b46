//! What a request means and what its result must carry: the server's protocol decisions, with no I/O, clock or task.

use serde_json::{Value, json};

use crate::wire::{
    Era, LEGACY_VERSIONS, MODERN_VERSION, RpcError, TASKS_EXTENSION, code, meta, meta_of,
};

/// What the server says of itself.
pub(super) struct Description {
    pub(super) info: Value,
    pub(super) capabilities: Value,
    pub(super) instructions: Option<String>,
    pub(super) only: Option<Era>,
}

/// What was agreed for a request: by its own `_meta`, or by the handshake.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) era: Era,
    pub(super) capabilities: Value,
}

impl Terms {
    pub(super) fn has_tasks(&self) -> bool {
        self.era == Era::Modern && self.capabilities["extensions"][TASKS_EXTENSION].is_object()
    }

    pub(super) fn require_tasks(&self) -> Result<(), RpcError> {
        match self.era {
            _ if self.has_tasks() => Ok(()),
            Era::Modern => Err(RpcError::missing_capability(
                json!({ "extensions": { TASKS_EXTENSION: {} } }),
            )),
            Era::Legacy => Err(modern_only("a task")),
        }
    }

    /// Checks that the client may be asked for this input.
    pub(super) fn require_input(&self, request: &Value) -> Result<(), RpcError> {
        let capability = match request["method"].as_str() {
            Some("elicitation/create") => "elicitation",
            Some("sampling/createMessage") => "sampling",
            Some("roots/list") => "roots",
            _ => {
                return Err(RpcError::internal(format!(
                    "a client cannot be asked for {}",
                    request["method"]
                )));
            }
        };
        match self.era {
            Era::Modern if self.capabilities[capability].is_object() => Ok(()),
            Era::Modern => Err(RpcError::missing_capability(json!({ capability: {} }))),
            Era::Legacy => Err(modern_only("input from the client")),
        }
    }
}

fn modern_only(what: &str) -> RpcError {
    RpcError::invalid_request(format!(
        "this call needs {what}, which this server offers only in protocol {MODERN_VERSION}"
    ))
}

/// What to do about a request.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Initialize,
    Ping,
    Discover,
    ListTools,
    CallTool,
    Listen,
    GetTask,
    UpdateTask,
    CancelTask,
    /// The next round of a multi round-trip request.
    Resume,
    Other,
}

impl Description {
    /// `announced` is the HTTP version header of a request outside any session.
    pub(super) fn era_of(&self, method: &str, params: &Value, announced: Option<&str>) -> Era {
        let modern = params["_meta"].get(meta::VERSION).is_some()
            || method == "server/discover"
            || (announced == Some(MODERN_VERSION) && method != "initialize");
        self.only
            .unwrap_or(if modern { Era::Modern } else { Era::Legacy })
    }

    pub(super) fn discover(&self) -> Value {
        self.with_instructions(
            json!({ "supportedVersions": [MODERN_VERSION], "capabilities": self.capabilities }),
        )
    }

    pub(super) fn initialize(&self, params: &Value) -> Result<(Terms, Value), RpcError> {
        let (Some(wanted), true) = (
            params["protocolVersion"].as_str(),
            params["capabilities"].is_object(),
        ) else {
            return Err(RpcError::invalid_params(
                "initialize needs a \"protocolVersion\" and \"capabilities\"",
            ));
        };
        let version = if LEGACY_VERSIONS.contains(&wanted) {
            wanted
        } else {
            Era::Legacy.version()
        };
        let mut capabilities = self.capabilities.clone();
        if let Some(capabilities) = capabilities.as_object_mut() {
            capabilities.remove("extensions");
        }
        let result = json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": self.info });
        Ok((
            Terms {
                era: Era::Legacy,
                capabilities: params["capabilities"].clone(),
            },
            self.with_instructions(result),
        ))
    }

    fn with_instructions(&self, mut result: Value) -> Value {
        if let Some(instructions) = &self.instructions {
            result["instructions"] = json!(instructions);
        }
        result
    }

    /// Adds what the era demands of every result.
    pub(super) fn stamp(
        &self,
        era: Era,
        method: &str,
        mut result: Value,
    ) -> Result<Value, RpcError> {
        let Some(fields) = result.as_object_mut() else {
            return Err(RpcError::internal(
                "the handler's result is not a JSON object",
            ));
        };
        if era == Era::Legacy {
            return Ok(result);
        }
        let complete = *fields.entry("resultType").or_insert("complete".into()) == "complete";
        if complete
            && (method.ends_with("/list") || matches!(method, "server/discover" | "resources/read"))
        {
            fields.entry("ttlMs").or_insert(0.into());
            fields.entry("cacheScope").or_insert("private".into());
        }
        meta_of(&mut result)[meta::SERVER_INFO] = self.info.clone();
        Ok(result)
    }
}

/// The version that a modern request names, if it has all the `_meta` that it must.
pub(super) fn requested_version<'a>(method: &str, params: &'a Value) -> Result<&'a str, RpcError> {
    let missing = |key| RpcError::invalid_params(format!("params._meta must have {key:?}"));
    match params["_meta"][meta::VERSION].as_str() {
        None if method == "initialize" => Err(unsupported(
            params["protocolVersion"].as_str().unwrap_or_default(),
        )),
        None => Err(missing(meta::VERSION)),
        Some(_) if !params["_meta"][meta::CLIENT_CAPABILITIES].is_object() => {
            Err(missing(meta::CLIENT_CAPABILITIES))
        }
        Some(version) => Ok(version),
    }
}

fn unsupported(requested: &str) -> RpcError {
    RpcError::new(
        code::UNSUPPORTED_VERSION,
        format!("protocol {requested:?} is not served here: use {MODERN_VERSION}"),
    )
    .with_data(json!({ "supported": [MODERN_VERSION], "requested": requested }))
}

pub(super) fn terms(
    era: Era,
    method: &str,
    params: &Value,
    handshake: Option<&Terms>,
) -> Result<Terms, RpcError> {
    match (era, handshake) {
        (Era::Modern, _) => match requested_version(method, params)? {
            MODERN_VERSION => Ok(Terms {
                era,
                capabilities: params["_meta"][meta::CLIENT_CAPABILITIES].clone(),
            }),
            other => Err(unsupported(other)),
        },
        (Era::Legacy, Some(agreed)) => Ok(agreed.clone()),
        (Era::Legacy, None) => match method {
            "initialize" | "ping" | "server/discover" => Ok(Terms {
                era,
                capabilities: json!({}),
            }),
            _ => Err(RpcError::invalid_params(format!(
                "send initialize first, or put {:?} in params._meta",
                meta::VERSION
            ))),
        },
    }
}

pub(super) fn action(terms: &Terms, method: &str, params: &Value) -> Result<Action, RpcError> {
    use Era::{Legacy, Modern};
    let task = |action| terms.require_tasks().map(|()| action);
    match (terms.era, method) {
        (Legacy, "initialize") => Ok(Action::Initialize),
        (Legacy, "ping") => Ok(Action::Ping),
        (Modern, "server/discover") => Ok(Action::Discover),
        (Modern, "subscriptions/listen") => Ok(Action::Listen),
        (Modern, "tasks/get") => task(Action::GetTask),
        (Modern, "tasks/update") => task(Action::UpdateTask),
        (Modern, "tasks/cancel") => task(Action::CancelTask),
        (Modern, _) if has_rounds(method) && !params["requestState"].is_null() => {
            Ok(Action::Resume)
        }
        (_, "tools/list") => Ok(Action::ListTools),
        (_, "tools/call") => Ok(Action::CallTool),
        (Legacy, "server/discover" | "subscriptions/listen")
        | (
            Modern,
            "initialize"
            | "ping"
            | "logging/setLevel"
            | "resources/subscribe"
            | "resources/unsubscribe",
        ) => Err(RpcError::method_not_found(method)),
        _ => Ok(Action::Other),
    }
}

/// Whether `input_required` may answer this method.
pub(super) fn has_rounds(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
}

/// A parameter that must be a string.
pub(super) fn text<'a>(params: &'a Value, key: &str) -> Result<&'a str, RpcError> {
    params[key]
        .as_str()
        .ok_or_else(|| RpcError::invalid_params(format!("{key:?} must be a string")))
}

/// A parameter that must be an object if it is there.
pub(super) fn fields(
    params: &Value,
    key: &str,
) -> Result<serde_json::Map<String, Value>, RpcError> {
    match &params[key] {
        Value::Null => Ok(serde_json::Map::new()),
        Value::Object(fields) => Ok(fields.clone()),
        _ => Err(RpcError::invalid_params(format!(
            "{key:?} must be an object"
        ))),
    }
}
