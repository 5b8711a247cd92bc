"""Dynamic programming on the rules of Blackjack-v1: an infinite deck, and `sab=True`."""

from functools import cache

CARD_PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def compute_blackjack_value(policy=None):
    """Return the expected reward of `policy(observation)`, or by default of optimal play."""

    @cache
    def get_value(hand, shown, is_natural):
        total, has_usable_ace = hand
        if total > 21:
            return -1.0
        stick = _compute_stick_value(total, shown, is_natural)
        hit = _average(lambda card: get_value(_add_card(hand, card), shown, False))
        if policy is None:
            return max(stick, hit)
        return hit if policy((total, shown, int(has_usable_ace))) else stick

    def get_start_value(first, second, shown):
        hand = _add_card(_add_card((0, False), first), second)
        return get_value(hand, shown, hand[0] == 21)

    return _average(lambda a: _average(lambda b: _average(lambda c: get_start_value(a, b, c))))


def _average(function):
    return sum(probability * function(card) for card, probability in CARD_PROBABILITIES.items())


def _add_card(hand, card):
    total, has_usable_ace = hand
    hard_total = total - 10 * has_usable_ace + card
    is_usable = (has_usable_ace or card == 1) and hard_total <= 11
    return hard_total + 10 * is_usable, is_usable


def _compute_stick_value(total, shown, is_natural):
    if is_natural:  # it wins, unless the dealer has one too
        return _average(lambda card: {shown, card} != {1, 10})
    return _compute_showdown_value(total, _add_card((0, False), shown))


@cache
def _compute_showdown_value(total, dealer):
    if dealer[0] < 17:
        return _average(lambda card: _compute_showdown_value(total, _add_card(dealer, card)))
    return 1.0 if dealer[0] > 21 else float(total > dealer[0]) - float(total < dealer[0])
