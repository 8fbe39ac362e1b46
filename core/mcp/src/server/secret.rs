use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::wire::RpcError;

/// An id for a session, a task or a round: 192 bits from the operating system, safe in a header.
pub(super) fn unguessable_id() -> Result<String, RpcError> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| RpcError::internal(format!("the system has no random bytes: {error}")))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
