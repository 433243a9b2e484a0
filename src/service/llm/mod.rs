//! A vision-language model's second opinion on alerts, and its descriptions of them.

mod asker;
mod client;
mod opinion;
mod turns;
mod verdict;

pub(super) use asker::LlmAsker;
pub(crate) use opinion::{AlertQuestions, ask_at_once, mark_unverified};
