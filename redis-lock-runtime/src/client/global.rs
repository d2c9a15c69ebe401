//! The global client, which the attribute uses unless its `client` option is set.

use once_cell::sync::OnceCell;

use super::builder::ClientBuilder;
use super::handle::Client;
use crate::error::{Error, Result};

static GLOBAL_CLIENT: OnceCell<Client> = OnceCell::new();

tokio::task_local! {
    static SCOPED_CLIENT: Client;
}

impl Client {
    /// Returns the client of the enclosing [`scope`](Self::scope) if there is one, and otherwise
    /// the global client. If none has been [installed](Self::install), the global client is built
    /// [from the environment](ClientBuilder::from_env).
    ///
    /// # Errors
    /// The errors of [`ClientBuilder::from_env`] and [`ClientBuilder::build`].
    pub fn global() -> Result<Self> {
        SCOPED_CLIENT.try_get().or_else(|_| {
            let build_from_env = || ClientBuilder::from_env()?.build();
            GLOBAL_CLIENT.get_or_try_init(build_from_env).cloned()
        })
    }

    /// Makes this client the global client.
    ///
    /// # Errors
    /// [`Error::Invalid`] if a global client already exists. It cannot be replaced, because locks
    /// may be held through it.
    pub fn install(self) -> Result<()> {
        GLOBAL_CLIENT.set(self).map_err(|_| {
            Error::from_invalid_input(
                "the global client is already in use; call Client::install once, before the first \
                 lock is acquired",
            )
        })
    }

    /// Runs `future` with this client instead of the global client. Tasks that `future` spawns do
    /// not inherit the client.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED_CLIENT.scope(self.clone(), future)
    }
}
