//! Keeps the kernels of one image from running at the same time. It costs nothing while they stay on one stream.

use crate::{event::Event, stream::Stream, waiting::Waiting};
use omptarget_sdk::{Result, support::lock::Lock};

#[derive(Default)]
pub(crate) struct Turns(Lock<Turn>);

#[derive(Default)]
struct Turn {
    /// Where the last kernel went. The device's streams are never destroyed.
    stream: Option<Stream>,
    event: Option<Event>,
}

impl Turns {
    pub(crate) fn take(&self, stream: Stream, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut turn = self.0.lock();
        if let Some(last) = turn.stream.filter(|last| last.raw() != stream.raw()) {
            let event = turn.event.map_or_else(|| Event::new(Waiting::Driver), Ok)?;
            last.mark(*turn.event.insert(event))?;
            stream.follow(event)?;
        }
        turn.stream = Some(stream);
        launch()
    }

    pub(crate) fn end(&self) -> Result<()> {
        self.0.lock().event.take().map_or(Ok(()), Event::destroy)
    }
}
