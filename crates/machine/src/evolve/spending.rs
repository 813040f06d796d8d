//! What a run has spent, by step and by conversation.

use crate::{
    AgentReport, Run, Site, Spend, Spender, Trace, Usage, add_dollars,
    strand::{History, StrandId},
};

pub(super) fn add(
    run: &mut Run,
    id: StrandId,
    site: &Site,
    by: &Spender,
    spend: &Spend,
) -> Option<()> {
    count(run, site, spend);
    run.used.cost_usd = add_dollars(run.used.cost_usd, spend.usage.cost_usd.unwrap_or_default());
    match by {
        Spender::Child(child) => run.counted.entry(child.clone()).or_default().add(spend),
        Spender::Agent { conversation, session } => {
            let history = converse(run, id, (conversation, session), spend.usage)?;
            // The model has replied, so it has read all that came before.
            if spend.usage.input_tokens > 0 {
                let agent = &mut history.agent;
                agent.latest.clear();
                (agent.setbacks, agent.answers_heard) = (0, history.answers.len());
                // Later than its first reply, a call that it makes again is meant.
                agent.replies += 1;
                if agent.replies > 1 {
                    agent.unseen.clear();
                }
            }
        }
    }
    Some(())
}

pub(super) fn report(run: &mut Run, id: StrandId, site: &Site, report: &AgentReport) -> Option<()> {
    let usage = if report.is_metered { Usage::default() } else { report.usage };
    let unpriced = i64::from(!report.is_metered && usage.cost_usd.is_none());
    count(run, site, &Spend { usage, unpriced });
    run.used.cost_usd += usage.cost_usd.unwrap_or_default();
    run.spending.get_mut(&site.path())?.visits += 1;
    match report.salvaged {
        Some(process) => {
            run.strands.get_mut(&id)?.history.agent.lost.retain(|lost| *lost != process)
        }
        None => {
            converse(run, id, (&report.conversation, &report.session), usage)?.agent.process = None
        }
    }
    Some(())
}

/// Takes in what the call's child run has used, if it had one.
pub(super) fn end_of_call(run: &mut Run, id: StrandId, site: &Site, trace: &Trace) {
    for (capability, count) in &trace.inner.calls {
        *run.used.calls.entry(capability.clone()).or_default() += count;
    }
    run.wait_left = run.wait_left.map(|left| left.min(trace.wait_left.unwrap_or(left)));
    let cost = trace.inner.cost_usd;
    if cost <= 0.0 {
        return;
    }
    let history = run.strands.get(&id).map(|strand| &strand.history);
    let call =
        history.and_then(|history| history.open_calls.get(&trace.call).or(history.call.as_deref()));
    // Release 0.1.0 counted a child's cost only here.
    if call
        .and_then(|call| call.child.as_ref())
        .is_none_or(|child| !run.counted.contains_key(child))
    {
        run.used.cost_usd += cost;
        count(
            run,
            site,
            &Spend { usage: Usage { cost_usd: Some(cost), ..Usage::default() }, unpriced: 0 },
        );
    }
    run.spending.entry(site.path()).or_default().visits += 1;
}

fn count(run: &mut Run, site: &Site, spend: &Spend) {
    run.spent.add(spend);
    run.spending.entry(site.path()).or_default().usage += spend.usage;
}

fn converse<'r>(
    run: &'r mut Run,
    id: StrandId,
    (conversation, session): (&String, &Option<String>),
    usage: Usage,
) -> Option<&'r mut History> {
    let conversation = run.conversations.entry(conversation.clone()).or_default();
    conversation.usage += usage;
    conversation.id = session.clone().or(conversation.id.take());
    let history = &mut run.strands.get_mut(&id)?.history;
    history.usage += usage;
    Some(history)
}
