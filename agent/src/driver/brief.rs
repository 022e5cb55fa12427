//! What the thread for backups is told in a turn.

use std::collections::BTreeMap;

use pgkeel_common::agent::Config;
use pgkeel_protocol::{Ordinal, Stance, ha::Step};

use super::{Driver, Parts, helpers::Turn};
use crate::{
    backup::{self, Brief, News, Post},
    peers::Heard,
};

impl Driver {
    pub(super) async fn archive_last_wal(&self) {
        let (Parts { postgres, records, .. }, brief) = (&self.parts, self.helpers.brief.borrow().clone());
        backup::archive_last_wal(postgres, records, brief, self.machine.record(), self.machine.member())
            .await;
    }
}

impl Turn<'_> {
    pub fn brief(&self, config: &Config, news: News, heard: &BTreeMap<Ordinal, Heard>) -> Brief {
        let (own, view, post) = (self.own, &self.sensed.view, self.post());
        // What an instance said in another term may be about WAL that was given up.
        let word_of = |ordinal: Ordinal| {
            if ordinal == own.member.ordinal {
                return Some((&news.stock, &news.errand));
            }
            let message = &heard.get(&ordinal)?.message;
            (message.beat.term == own.term && message.beat.system == own.system)
                .then_some((&message.stock, &message.errand))
        };
        let order = config.archiving.as_ref().and_then(|archiving| archiving.order.as_ref());
        Brief {
            archiving: config.archiving.clone(),
            post,
            stopping: own.leaving || matches!(self.step, Some(Step::StepDown(_) | Step::Stop)),
            last_to_leave: own.leaving && view.peers.iter().all(|peer| peer.beat.leaving),
            errand: order.and_then(|order| {
                word_of(order.instance)?.1.clone().filter(|errand| errand.order == order.id)
            }),
            stock: post.and_then(|post| word_of(post.primary)?.0.clone()),
        }
    }

    fn post(&self) -> Option<Post> {
        let primary = self.machine.record()?.primary()?;
        let leads = primary == self.own.member;
        let stance = if leads { Stance::Primary } else { Stance::Following };
        (self.own.stance == stance).then_some(Post { term: self.own.term, primary: primary.ordinal, leads })
    }
}
