//! Tokens for callers outside a run. Only a token's digest is stored.

use std::time::Duration;

use jiff::Timestamp;
pub use troth_gate::Token;
use troth_load::Snapshot;
use troth_machine::{Caller, Principal, Run};
use troth_plan::{digest, suggest};

use crate::{
    Engine, Error, Result, home, random_id,
    stored::{Kept, Stored},
    workflow::current_project,
};

impl Kept for Token {
    const KIND: &str = "token";

    fn group(&self) -> String {
        self.id.clone()
    }
}

impl Engine {
    /// Gives the token's text, which cannot be had again, and what it allows.
    pub fn issue_token(
        &self,
        agent: &str,
        capabilities: Vec<String>,
        lifetime: Duration,
    ) -> Result<(String, Token)> {
        let root = current_project()?;
        let project = troth_load::project(&mut Snapshot::live(&root))?.definition.project;
        if let Some(name) =
            capabilities.iter().find(|name| !project.capabilities.contains_key(*name))
        {
            return Err(Error::Usage(format!(
                "there is no capability `{name}` ({})",
                suggest::instead(name, project.capabilities.keys())
            )));
        }
        self.mint(Principal::Agent(agent.to_owned()), lifetime, |token| Token {
            capabilities,
            project: home::text(&root),
            ..token
        })
    }

    /// A token with which a person uses `troth serve`.
    pub fn create_user_token(
        &self,
        user: &str,
        lifetime: Duration,
        mcp_only: bool,
    ) -> Result<(String, Token)> {
        if user.trim().is_empty() {
            return Err(Error::Usage("a token needs the name of a user".to_owned()));
        }
        self.mint(Principal::User(user.to_owned()), lifetime, |token| Token { mcp_only, ..token })
    }

    /// `None` for text that is no token, and for a token that has ended.
    pub fn live_token(&self, text: &str) -> Result<Option<Token>> {
        let stored = Stored::<Token>::find(self, &digest::sha256(text))?;
        Ok(stored.map(|stored| stored.value).filter(|token| token.is_live(Timestamp::now())))
    }

    fn mint(
        &self,
        principal: Principal,
        lifetime: Duration,
        grant: impl FnOnce(Token) -> Token,
    ) -> Result<(String, Token)> {
        let text = format!("troth_{}", random_id(52)?);
        let token = grant(Token {
            id: id_of(&text),
            principal,
            capabilities: Vec::new(),
            project: String::new(),
            expires_at: troth_machine::after(Timestamp::now(), lifetime),
            revoked: false,
            mcp_only: false,
        });
        Stored::new(digest::sha256(&text), token.clone()).save(self)?;
        Ok((text, token))
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        Ok(Stored::<Token>::all(self, None)?.into_iter().map(|stored| stored.value).collect())
    }

    /// Also closes the handles that the token's calls were given.
    pub fn revoke_token(&self, id: &str) -> Result<Token> {
        let mut stored = Stored::<Token>::all(self, Some(id))?
            .pop()
            .ok_or_else(|| Error::not_found("token", id))?;
        stored.value.revoked = true;
        stored.save(self)?;
        Ok(stored.value)
    }

    /// Who shows this text, and the id to record. Text that is no token gets an id that none has.
    pub(crate) fn bearer(&self, text: &str) -> Result<(Principal, String)> {
        Ok(match Stored::<Token>::find(self, &digest::sha256(text))? {
            Some(stored) => (stored.value.principal, stored.value.id),
            None => (Principal::Agent("unknown".to_owned()), "unknown".to_owned()),
        })
    }

    pub(crate) fn token_of<'r>(&self, run: &'r Run) -> Option<&'r str> {
        match &run.start.caller {
            Caller::Direct { token } => token.as_deref(),
            _ => None,
        }
    }

    /// Why the token behind a run does not allow a capability at this moment.
    pub(crate) fn token_refusal(&self, run: &Run, capability: &str) -> Result<Option<String>> {
        let Some(id) = self.token_of(run) else { return Ok(None) };
        Ok(match Stored::<Token>::all(self, Some(id))?.pop() {
            Some(stored) => {
                stored.value.refusal(&run.start.places.root, capability, Timestamp::now())
            }
            None => Some("the token is not one that was issued here".to_owned()),
        })
    }
}

fn id_of(text: &str) -> String {
    format!("t-{}", digest::short(&digest::sha256(text)))
}
