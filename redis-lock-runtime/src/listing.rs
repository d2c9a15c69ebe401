//! [`Listing`], a stream over paginated results from Redis.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};

use crate::error::Result;

/// A stream of items that are read from Redis one page at a time.
///
/// It is not a snapshot: an item that changes during the iteration may be omitted or repeated.
#[must_use = "a listing reads nothing until it is polled"]
pub struct Listing<T>(BoxStream<'static, Result<T>>);

impl<T: Send + 'static> Listing<T> {
    pub(crate) fn new(items: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        Self(items.fuse().boxed())
    }

    /// Calls `read_page` with each cursor, starting at `initial_cursor`, until it fails or returns
    /// no next cursor.
    pub(crate) fn from_pages<C, F>(
        initial_cursor: C,
        read_page: impl Fn(C) -> F + Send + 'static,
    ) -> Self
    where
        C: Send + 'static,
        F: Future<Output = Result<(Vec<T>, Option<C>)>> + Send + 'static,
    {
        let pages = stream::try_unfold(Some(initial_cursor), move |cursor| {
            let page_future = cursor.map(&read_page);
            async move {
                match page_future {
                    Some(page_future) => page_future.await.map(Some),
                    None => Ok(None),
                }
            }
        });
        let items = pages.map_ok(|page| stream::iter(page).map(Ok));
        Self::new(items.try_flatten())
    }

    /// Returns the next item, or `None` at the end. This method requires no stream library.
    pub async fn next(&mut self) -> Option<Result<T>> {
        self.0.next().await
    }

    /// Collects all remaining items into a `Vec`, or returns the first error.
    pub async fn all(self) -> Result<Vec<T>> {
        self.0.try_collect().await
    }
}

impl<T> Stream for Listing<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
