//! Moves the letters of one receive: each is sent first, and deleted only once SQS confirms it.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;

use crate::backoff::Curve;
use crate::queue::failure;
use crate::queue::{
    CALL_DEADLINE, EntryResult, Message, Operation, Outgoing, Queue, QueueAddress, QueueError, RECEIVE_DEADLINE, within,
};
use crate::report::{Problem, Reason};

const TRIES: u32 = 4;
const PAUSES: Curve = Curve { first: Duration::from_millis(250), factor: 3, most: Duration::from_secs(3) };

/// A stray error fails single entries far more often than whole calls, so these get more and quicker tries.
const ENTRY_TRIES: u32 = 8;
const ENTRY_PAUSES: Curve = Curve { first: Duration::from_millis(25), ..PAUSES };

/// Makes a call, and again after errors that may pass.
pub async fn with_retries<T, F>(operation: Operation, mut call: impl FnMut() -> F) -> Result<T, Problem>
where
    F: Future<Output = Result<T, QueueError>>,
{
    let deadline = if operation == Operation::Receive { RECEIVE_DEADLINE } else { CALL_DEADLINE };
    let mut tries = 0;
    loop {
        tries += 1;
        match within(deadline, call()).await {
            Err(error) if error.is_transient() && tries < TRIES => sleep(PAUSES.exact_pause(tries - 1)).await,
            result => return result.map_err(|error| error.problem(operation)),
        }
    }
}

/// Makes a batch call, and again with the entries that SQS failed. Gives the last result of each entry.
pub async fn with_entry_retries<E: Clone, F>(
    operation: Operation,
    entries: &[E],
    call: impl Fn(Vec<E>) -> F,
) -> Result<Vec<EntryResult>, Problem>
where
    F: Future<Output = Result<Vec<EntryResult>, QueueError>>,
{
    let mut results = vec![EntryResult::Failed; entries.len()];
    for tries in 0..ENTRY_TRIES {
        let failed: Vec<_> = (0..entries.len()).filter(|position| results[*position] == EntryResult::Failed).collect();
        if failed.is_empty() {
            break;
        }
        if tries > 0 {
            sleep(ENTRY_PAUSES.exact_pause(tries - 1)).await;
        }
        match with_retries(operation, || call(failed.iter().map(|position| entries[*position].clone()).collect())).await
        {
            Ok(latest) => failed.into_iter().zip(latest).for_each(|(position, result)| results[position] = result),
            // The caller must still learn of the entries that have succeeded.
            Err(_) if tries > 0 => break,
            Err(problem) => return Err(problem),
        }
    }
    Ok(results)
}

#[derive(Default)]
pub struct Transfer {
    /// The name of the destination of each letter that was sent.
    pub sent: Vec<String>,
    pub unsent: Vec<Message>,
    /// The letters that were sent, but are still in the dead-letter queue too.
    pub undeleted: Vec<Message>,
    /// The letters that have no queue to go to.
    pub homeless: Vec<Message>,
    pub problem: Option<Problem>,
}

/// `fallback` takes the letters whose destination does not exist.
pub async fn run<Q: Queue>(
    queue: &Q,
    mut letters: Vec<(Message, QueueAddress)>,
    fallback: Option<&QueueAddress>,
) -> Transfer {
    let mut transfer = Transfer::default();
    let (mut sent, mut stuck_groups) = (Vec::new(), HashSet::new());
    while let Some((_, destination)) = letters.first().cloned().filter(|_| transfer.problem.is_none()) {
        let (batch, copies) = next_send(&mut letters, &destination);
        let send = |copies| async { queue.sibling(&destination)?.send_batch(copies).await };
        let results = match with_entry_retries(Operation::Send, &copies, send).await {
            Ok(results) => results,
            Err(problem) if problem.reason == Reason::QueueNotFound && fallback != Some(&destination) => {
                let others = letters.extract_if(.., |(_, to)| *to == destination).map(|(letter, _)| letter);
                let homeless: Vec<_> = batch.into_iter().chain(others).collect();
                match fallback {
                    Some(fallback) => letters.extend(homeless.into_iter().map(|letter| (letter, fallback.clone()))),
                    None => transfer.homeless.extend(homeless),
                }
                continue;
            }
            Err(problem) => {
                transfer.problem = Some(Problem::new(problem.reason, format!("queue {}: {problem}", destination.name)));
                Vec::new()
            }
        };
        for (position, letter) in batch.into_iter().enumerate() {
            if results.get(position) == Some(&EntryResult::Done) {
                transfer.sent.push(destination.name.clone());
                sent.push(letter);
            } else {
                stuck_groups.extend(letter.group().filter(|_| destination.is_fifo()).map(String::from));
                transfer.unsent.push(letter);
            }
        }
        let is_stuck = |letter: &Message| letter.group().is_some_and(|group| stuck_groups.contains(group));
        transfer.unsent.extend(letters.extract_if(.., |(letter, _)| is_stuck(letter)).map(|(letter, _)| letter));
    }
    transfer.unsent.extend(letters.into_iter().map(|(letter, _)| letter));
    delete(queue, sent, &mut transfer).await;
    transfer
}

/// A FIFO group has one letter in a send, since an entry can fail while the next one succeeds.
fn next_send(letters: &mut Vec<(Message, QueueAddress)>, destination: &QueueAddress) -> (Vec<Message>, Vec<Outgoing>) {
    let (mut copies, mut groups) = (Vec::new(), HashSet::new());
    let batch = letters.extract_if(.., |(letter, to)| {
        if to != destination || (to.is_fifo() && !groups.insert(letter.group().map(String::from))) {
            return false;
        }
        // By the letter's id, so that only a repeat of this very move counts as a duplicate.
        let mut copy = Outgoing::copy_of(letter, to.is_fifo().then(|| format!("redrive-{}", letter.message_id)));
        copy.message_attributes.remove(failure::ATTRIBUTE);
        copy.fits_after(&copies).then(|| copies.push(copy)).is_some()
    });
    (batch.map(|(letter, _)| letter).collect(), copies)
}

async fn delete<Q: Queue>(queue: &Q, mut letters: Vec<Message>, transfer: &mut Transfer) {
    let receipts: Vec<_> = letters.iter().map(|letter| letter.receipt_handle.clone()).collect();
    match with_entry_retries(Operation::Delete, &receipts, |receipts| queue.delete(receipts)).await {
        Ok(results) => {
            let mut results = results.into_iter();
            letters.retain(|_| results.next() != Some(EntryResult::Done));
        }
        Err(problem) => transfer.problem = transfer.problem.take().or(Some(problem)),
    }
    transfer.undeleted = letters;
}
