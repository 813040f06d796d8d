//! `troth call`, `expand` and `explain`.

use troth_engine::{
    Result, Runtime, direct,
    direct::{DirectCall, Query, View},
};
use troth_plan::{EffectId, Map, value};

use super::{assignment, engine, interruptible_engine, one_of};
use crate::{
    console::{Console, Exit},
    progress::Progress,
    render,
};

#[derive(clap::Args)]
#[command(after_help = "With TROTH_TOKEN set, the call is made as that token's agent.")]
pub(crate) struct Call {
    capability: String,
    /// The arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    args: Map,
    /// Say what policy would decide; run and record nothing
    #[arg(long)]
    dry_run: bool,
    /// How to show the result
    #[arg(long, default_value = "auto", value_parser = one_of::<View>())]
    view: View,
}

#[derive(clap::Args)]
pub(crate) struct Expand {
    handle: EffectId,
    /// Rows to skip
    #[arg(long, default_value_t)]
    offset: usize,
    /// The most rows to show
    #[arg(long)]
    limit: Option<usize>,
    /// The fields to show
    #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
    fields: Vec<String>,
    /// Only rows where a field has this value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    filter: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// An action's id, as `troth call` and `troth log` give it
    action: EffectId,
}

fn object(text: &str) -> Result<Map, String> {
    troth_plan::json::parse(text).map_err(|error| format!("expected a JSON object: {error}"))
}

fn token() -> Option<String> {
    std::env::var("TROTH_TOKEN").ok()
}

impl Call {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let request = DirectCall {
            capability: self.capability,
            args: self.args,
            view: self.view,
            token: token(),
            is_dry_run: self.dry_run,
        };
        let action =
            direct::call(&interruptible_engine()?.runtime, request, &Progress::new(console, true))?;
        action.warnings.iter().for_each(|warning| console.note(&format!("warning: {warning}")));
        console.answer(&action, render::action::result)?;
        let is_unfinished =
            action.action.is_some() && action.error.is_none() && action.handle.is_none();
        Ok(if is_unfinished || action.needs_approval {
            Exit::Unsettled
        } else {
            Exit::yes_if(action.allowed && action.error.is_none())
        })
    }
}

impl Expand {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let filter = self.filter.into_iter().map(|(name, wanted)| (name, wanted.into())).collect();
        let query = Query { offset: self.offset, limit: self.limit, fields: self.fields, filter };
        let Runtime { ledger, user, .. } = engine()?.runtime;
        console.answer(
            &direct::expand(&ledger, &user, &self.handle, token().as_deref(), &query)?,
            |page| {
                let rows = page.get("rows").and_then(|rows| rows.as_array()).into_iter().flatten();
                let more = page
                    .get("next_offset")
                    .filter(|next| !next.is_null())
                    .map(|next| format!("more with: --offset {next}"));
                rows.map(|row| value::text(row).into_owned())
                    .chain(more)
                    .collect::<Vec<_>>()
                    .join("\n")
            },
        )?;
        Ok(Exit::Success)
    }
}

impl Explain {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let Runtime { ledger, user, .. } = engine()?.runtime;
        console
            .answer(&direct::explain(&ledger, &user, &self.action)?, render::action::explanation)?;
        Ok(Exit::Success)
    }
}
