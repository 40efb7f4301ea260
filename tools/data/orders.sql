-- Sample data: invented orders, written by a model for the examples. Amounts are in cents.
CREATE TABLE orders (
    id TEXT PRIMARY KEY,
    customer_id TEXT NOT NULL,
    placed TEXT NOT NULL,
    status TEXT NOT NULL,
    note TEXT
);
CREATE TABLE items (
    order_id TEXT NOT NULL REFERENCES orders,
    name TEXT NOT NULL,
    cents INTEGER NOT NULL
);
-- One refund an order, so that small refunds cannot add up to one that needs approval.
CREATE TABLE refunds (
    order_id TEXT PRIMARY KEY REFERENCES orders,
    cents INTEGER NOT NULL CHECK (cents > 0),
    reason TEXT NOT NULL,
    idempotency_key TEXT NOT NULL UNIQUE
);

INSERT INTO orders VALUES
    ('A-1001', 'C-1', '2026-03-02', 'delivered', 'Delivered 55 minutes late.'),
    ('A-1002', 'C-1', '2026-03-06', 'delivered', 'The restaurant left out the spring rolls.'),
    ('A-1003', 'C-1', '2026-03-09', 'lost', 'The courier never arrived.'),
    ('A-1004', 'C-2', '2026-03-08', 'delivered', NULL),
    ('A-1005', 'C-2', '2026-03-09', 'on the way', NULL);

INSERT INTO items VALUES
    ('A-1001', 'Margherita pizza', 1400),
    ('A-1001', 'Green salad', 750),
    ('A-1002', 'Pad thai', 1350),
    ('A-1002', 'Spring rolls', 650),
    ('A-1003', 'Sushi platter', 4200),
    ('A-1003', 'Miso soup', 450),
    ('A-1004', 'Falafel wrap', 980),
    ('A-1005', 'Lentil curry', 1250);
