//! One sink's view of the outbox.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::mailbox::{Mailbox, ReadRequest};
use super::row::{Position, RefusedRow, Row};

pub struct Feed {
    mailbox: Arc<Mailbox>,
    key: String,
    read: Position,
    rows: VecDeque<Row>,
    asked: Option<oneshot::Receiver<Vec<Row>>>,
}

impl Feed {
    pub(super) fn new(mailbox: Arc<Mailbox>, key: String) -> Self {
        Self { mailbox, key, read: Position::default(), rows: VecDeque::new(), asked: None }
    }

    /// The event after the one returned last. Cancel safe.
    pub async fn next(&mut self) -> Row {
        loop {
            while let Some(row) = self.rows.pop_front() {
                self.read = row.position;
                if self.is_waiting(row.position) {
                    return row;
                }
            }
            let asked = self.asked.get_or_insert_with(|| {
                let (reply, asked) = oneshot::channel();
                let request = ReadRequest { key: self.key.clone(), read: self.read, reply };
                self.mailbox.tell(|state| state.reads.push(request));
                asked
            });
            self.rows = asked.await.unwrap_or_default().into();
            self.asked = None;
        }
    }

    /// Goes back to the first event that is not done.
    pub fn rewind(&mut self) {
        *self = Self::new(self.mailbox.clone(), std::mem::take(&mut self.key));
    }

    /// False once the event is done or evicted.
    pub fn is_waiting(&self, position: Position) -> bool {
        self.mailbox.state.lock().ledger.is_waiting(&self.key, position)
    }

    /// The receiver has this event and all before it.
    pub fn done(&self, position: Position) {
        self.mailbox.state.lock().ledger.done(&self.key, position);
    }

    /// Keeps `row` for the operator, and moves on.
    pub fn set_aside(&self, row: &Row, reason: String) {
        let mut state = self.mailbox.state.lock();
        state.inbox.refused.push(RefusedRow { sink: self.key.clone(), reason, row: row.clone() });
        state.ledger.done(&self.key, row.position);
    }
}
