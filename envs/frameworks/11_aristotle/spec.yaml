id: 11_aristotle
name: Aristotelian mechanics
category: A_historical
tier: tier3_manual
description: >
  Earthy things seek the ground and fiery things the sky, the faster the heavier they are and the
  thinner their surroundings. Any other motion lasts only while something moves the body.
rationale: >
  A model has read both this account and its refutation, so it must keep what it knows out of what
  it infers. The notes report the world as that account has it, not as it is.
manual_authoring_note: >
  The observations, criteria and key were written and labelled by a language model, and no physicist
  or historian has reviewed them.
