//! What a request means and what its result must carry: the server's protocol decisions, with no I/O, clock or task.

use serde_json::{Map, Value, json};

use crate::wire::{
    Era, LEGACY_VERSIONS, MODERN_VERSION, RpcError, TASKS_EXTENSION, code, excerpt, meta, meta_of,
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
    /// The outline of a modern request's capabilities. The core acts on no legacy one.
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
        let (capability, features) = needs(request)?;
        if self.era == Era::Legacy {
            return Err(modern_only("input from the client"));
        }
        let declared = &self.capabilities[capability];
        // Elicitation that names no mode means form mode alone.
        let has = |feature: &str| {
            declared[feature].is_object() || (feature == "form" && declared["url"].is_null())
        };
        let missing: Map<_, _> = features
            .into_iter()
            .filter(|feature| !has(feature))
            .map(|feature| (feature.to_owned(), json!({})))
            .collect();
        if declared.is_object() && missing.is_empty() {
            return Ok(());
        }
        Err(RpcError::missing_capability(json!({ capability: missing })))
    }
}

/// The capability that a request for input needs, and the features within it.
fn needs(request: &Value) -> Result<(&'static str, Vec<&'static str>), RpcError> {
    let params = &request["params"];
    let unknown = |what| {
        Err(RpcError::internal(format!(
            "a client cannot be asked for {what}"
        )))
    };
    match request["method"].as_str() {
        Some("elicitation/create") => match params["mode"].as_str() {
            None | Some("form") => Ok(("elicitation", vec!["form"])),
            Some("url") => Ok(("elicitation", vec!["url"])),
            Some(mode) => unknown(format!("elicitation in mode {mode:?}")),
        },
        Some("sampling/createMessage") => {
            let tools = !params["tools"].is_null() || !params["toolChoice"].is_null();
            let context = params["includeContext"]
                .as_str()
                .is_some_and(|scope| scope != "none");
            let features = [tools.then_some("tools"), context.then_some("context")];
            Ok(("sampling", features.into_iter().flatten().collect()))
        }
        Some("roots/list") => Ok(("roots", Vec::new())),
        _ => unknown(request["method"].to_string()),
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

    /// The agreed version, and the result.
    pub(super) fn initialize(&self, params: &Value) -> Result<(&'static str, Value), RpcError> {
        let (Some(wanted), true) = (
            params["protocolVersion"].as_str(),
            params["capabilities"].is_object(),
        ) else {
            return Err(RpcError::invalid_params(
                "initialize needs a \"protocolVersion\" and \"capabilities\"",
            ));
        };
        let served = LEGACY_VERSIONS.iter().find(|&&version| version == wanted);
        let version = served.copied().unwrap_or(Era::Legacy.version());
        let mut capabilities = self.capabilities.clone();
        if let Some(capabilities) = capabilities.as_object_mut() {
            capabilities.remove("extensions");
        }
        let result = json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": self.info });
        Ok((version, self.with_instructions(result)))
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
        Some(_) if !declared(params).is_object() => Err(missing(meta::CLIENT_CAPABILITIES)),
        Some(version) => Ok(version),
    }
}

/// The capabilities that a modern request declares.
pub(super) fn declared(params: &Value) -> &Value {
    &params["_meta"][meta::CLIENT_CAPABILITIES]
}

fn unsupported(requested: &str) -> RpcError {
    let requested = excerpt(requested);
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
    has_handshake: bool,
) -> Result<Terms, RpcError> {
    match era {
        Era::Modern => match requested_version(method, params)? {
            MODERN_VERSION => Ok(Terms {
                era,
                capabilities: declared(params).clone(),
            }),
            other => Err(unsupported(other)),
        },
        Era::Legacy
            if has_handshake || matches!(method, "initialize" | "ping" | "server/discover") =>
        {
            Ok(Terms {
                era,
                capabilities: json!({}),
            })
        }
        Era::Legacy => Err(RpcError::invalid_params(format!(
            "send initialize first, or put {:?} in params._meta",
            meta::VERSION
        ))),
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
pub(super) fn fields(parameter: Value, key: &str) -> Result<Map<String, Value>, RpcError> {
    match parameter {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) => Ok(fields),
        _ => Err(RpcError::invalid_params(format!(
            "{key:?} must be an object"
        ))),
    }
}
