#![deny(warnings)]
#![forbid(unsafe_code)]

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn unit() {
        assert!(cfg!(debug_assertions));
    }
}
