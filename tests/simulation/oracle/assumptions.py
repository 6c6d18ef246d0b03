"""What the guardian promises and what it assumes of the venue, in seconds unless named otherwise.

These restate the docs. Change one only when the promise itself changes.
"""

from decimal import Decimal

# The venue's part. The faults stay within these.
MAX_UNDATED_LAG = 60  # Feeds, and reads that carry no time. Dated reads may lag by any amount.
MAX_CLOCK_ERROR = 12 * 3600
MAX_CLOCK_DRIFT = 0.0005
SLOW_SYNCS_WITHIN = 8  # The sync that is under way, and the next one.

# Limits hold.
POSITION_HORIZON = 30  # A change of position that is older when an opening arrives is counted.
MARK_AGE = 15  # This age and the next three grow by the lag that was injected.
OPEN_ORDERS_AGE = 60
FILLS_AGE = 60
LEVERAGE_AGE = 120
ACTION_LIFE = 10  # From the verdict until the venue no longer takes an opening.
CLOCK_TOLERANCE = 5  # How far the guardian's idea of the venue's time may be off, at midnight.
FUNDING_AGE = 60

# Exits pass.
POLITE_EXITS_PER_MINUTE = 10
EXIT_WITHIN = 2
EXIT_NETWORK_TRIPS = 3  # One-way trips on top of that, to connect and to read the position.
EXIT_SLIPPAGE_PERCENT = 12  # 10, and what a mark of a few seconds' age adds.
PRICE_GAP = Decimal("1.02")  # Marks this far apart can leave a close at the market unfilled.
READ_WITHIN = 8
FIRST_READS_WITHIN = 5  # A guardian has the markets and marks once reads have worked this long.
VENUE_MINUTE = 62  # It takes this much longer after reads that failed, which spend its share.
CALM_BEFORE_FEED = 60  # A websocket is promised once no other fault has been active for this long.

# What clients read. The venue's own lag adds to these.
MIDS_AGE = 3
STATE_AGE = 6
LAG_IS_NOTICED_WITHIN = 10  # The guardian's clock lags with the venue, until it reads again.

# What the guardian does unasked: it closes out, and cancels the openings that are not allowed.
ACT_WITHIN = 15  # From the moment that calls for it, plus the lag of the readings.
ACT_WITHIN_WHEN_CALM = 8  # The venue pushes the positions every 5 s.
CALM_AFTER = 120  # The venue is calm once no fault has been active for this long.
CLOSE_AGAIN_WITHIN = 75  # A close-out tries at least once a minute.
EXIT_LIFE = 130  # An exit that was sent may still arrive for this long.

# The backstop.
MOST_LOSS = 1.02  # Times the limit, in steps of 0.1% at most.
PRICE_GAP_FOR_STOPS = Decimal("1.002")  # A larger step of the mark is a jump.

# Refusing everything does not pass.
RECOVERY_WITHIN = 7 * 60
FIRST_OPENING_WITHIN = 10  # After a calm start, however many dexes the venue has.
