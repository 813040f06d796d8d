//! Passes a command's output on while it runs.

use troth_gate::effect::Setting;

/// A command that prints without end must not be slowed by being watched.
const MOST_BYTES: usize = 256 << 10;

/// For one stream. Only whole lines go, since a secret that was cut in two could not be masked.
#[derive(Default)]
pub(crate) struct Relay {
    pending: Vec<u8>,
    taken: usize,
}

impl Relay {
    pub(crate) fn push(&mut self, bytes: &[u8], setting: Setting<'_>) {
        if setting.listener.is_none() || self.taken > MOST_BYTES {
            return;
        }
        self.taken += bytes.len();
        self.pending.extend_from_slice(bytes);
        let whole = self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let rest = self.pending.split_off(whole);
        self.flush(setting);
        self.pending =
            if self.taken > MOST_BYTES { b"[the rest is not shown]".to_vec() } else { rest };
    }

    pub(crate) fn flush(&mut self, setting: Setting<'_>) {
        if let Some(listener) = setting.listener.filter(|_| !self.pending.is_empty()) {
            listener(
                &setting.secrets.mask(&String::from_utf8_lossy(&std::mem::take(&mut self.pending))),
            );
        }
    }
}
