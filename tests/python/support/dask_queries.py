"""The queries of support.tpch as a user of Dask writes them. Nothing here knows of Barge."""

from datetime import datetime

import dask.dataframe as dd


def run(query, folder):
    """The answer, as a pandas frame."""
    return build(query, folder).compute()


def build(query, folder):
    return _QUERIES[query](lambda name: dd.read_parquet(f"{folder}/{name}"))


def _top(frame, count, by, ascending):
    return frame.sort_values(by, ascending=ascending).head(count, compute=False)


def _revenue(items):
    return items.l_extendedprice * (1 - items.l_discount)


def _shipping_priority(read):
    customer, orders, items = read("customer"), read("orders"), read("lineitem")
    day = datetime(1995, 3, 15)
    joined = (
        customer[customer.c_mktsegment == "BUILDING"]
        .merge(orders[orders.o_orderdate < day], left_on="c_custkey", right_on="o_custkey")
        .merge(items[items.l_shipdate > day], left_on="o_orderkey", right_on="l_orderkey")
    )
    joined["revenue"] = _revenue(joined)
    totals = joined.groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum()
    return _top(totals.reset_index(), 10, ["revenue", "o_orderdate"], [False, True])


def _local_supplier_volume(read):
    region, orders = read("region"), read("orders")
    is_in_year = (orders.o_orderdate >= datetime(1994, 1, 1)) & (
        orders.o_orderdate < datetime(1995, 1, 1)
    )
    joined = (
        region[region.r_name == "ASIA"]
        .merge(read("nation"), left_on="r_regionkey", right_on="n_regionkey")
        .merge(read("customer"), left_on="n_nationkey", right_on="c_nationkey")
        .merge(orders[is_in_year], left_on="c_custkey", right_on="o_custkey")
        .merge(read("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .merge(
            read("supplier"),
            left_on=["l_suppkey", "n_nationkey"],
            right_on=["s_suppkey", "s_nationkey"],
        )
    )
    joined["revenue"] = _revenue(joined)
    totals = joined.groupby("n_name").revenue.sum().reset_index()
    return totals.sort_values("revenue", ascending=False)


def _volume_shipping(read):
    nation, items = read("nation"), read("lineitem")
    nation = nation[nation.n_name.isin(["FRANCE", "GERMANY"])]
    items = items[items.l_shipdate.between(datetime(1995, 1, 1), datetime(1996, 12, 31))]
    suppliers = read("supplier").merge(nation, left_on="s_nationkey", right_on="n_nationkey")
    customers = read("customer").merge(nation, left_on="c_nationkey", right_on="n_nationkey")
    sold = items.merge(
        suppliers.rename(columns={"n_name": "supp_nation"}),
        left_on="l_suppkey",
        right_on="s_suppkey",
    )
    bought = read("orders").merge(
        customers.rename(columns={"n_name": "cust_nation"}),
        left_on="o_custkey",
        right_on="c_custkey",
    )
    joined = sold.merge(bought, left_on="l_orderkey", right_on="o_orderkey")
    joined = joined[joined.supp_nation != joined.cust_nation]
    joined = joined.assign(l_year=joined.l_shipdate.dt.year, revenue=_revenue(joined))
    groups = ["supp_nation", "cust_nation", "l_year"]
    return joined.groupby(groups).revenue.sum().reset_index().sort_values(groups)


def _product_type_profit(read):
    part = read("part")
    joined = (
        part[part.p_name.str.contains("green")]
        .merge(read("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .merge(read("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .merge(read("nation"), left_on="s_nationkey", right_on="n_nationkey")
        .merge(
            read("lineitem"),
            left_on=["ps_partkey", "ps_suppkey"],
            right_on=["l_partkey", "l_suppkey"],
        )
        .merge(read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    )
    joined = joined.assign(
        nation=joined.n_name,
        o_year=joined.o_orderdate.dt.year,
        sum_profit=_revenue(joined) - joined.ps_supplycost * joined.l_quantity,
    )
    totals = joined.groupby(["nation", "o_year"]).sum_profit.sum().reset_index()
    return totals.sort_values(["nation", "o_year"], ascending=[True, False])


def _returned_items(read):
    orders, items = read("orders"), read("lineitem")
    is_in_quarter = (orders.o_orderdate >= datetime(1993, 10, 1)) & (
        orders.o_orderdate < datetime(1994, 1, 1)
    )
    joined = (
        items[items.l_returnflag == "R"]
        .merge(orders[is_in_quarter], left_on="l_orderkey", right_on="o_orderkey")
        .merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
        .merge(read("nation"), left_on="c_nationkey", right_on="n_nationkey")
    )
    joined["revenue"] = _revenue(joined)
    groups = ["c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
    return _top(joined.groupby(groups).revenue.sum().reset_index(), 20, "revenue", False)


def _customer_distribution(read):
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    joined = read("customer").merge(orders, how="left", left_on="c_custkey", right_on="o_custkey")
    counts = joined.groupby("c_custkey").o_orderkey.count().to_frame("c_count")
    spread = counts.groupby("c_count").size().to_frame("custdist").reset_index()
    return spread.sort_values(["custdist", "c_count"], ascending=False)


def _large_volume_customers(read):
    items = read("lineitem")
    sums = items.groupby("l_orderkey").l_quantity.sum(split_out=True).reset_index()
    large = sums[sums.l_quantity > 300][["l_orderkey"]].rename(columns={"l_orderkey": "o_orderkey"})
    joined = (
        read("orders")
        .merge(large, on="o_orderkey")
        .merge(items, left_on="o_orderkey", right_on="l_orderkey")
        .merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
    )
    groups = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]
    totals = joined.groupby(groups).l_quantity.sum().to_frame("quantity").reset_index()
    return _top(totals, 100, ["o_totalprice", "o_orderdate"], [False, True])


def _suppliers_who_kept_orders_waiting(read):
    items, orders, nation = read("lineitem"), read("orders"), read("nation")
    late = items[items.l_receiptdate > items.l_commitdate]

    def suppliers_of_each_order(lines, name):
        pairs = lines[["l_orderkey", "l_suppkey"]].drop_duplicates()
        return pairs.groupby("l_orderkey").size(split_out=True).to_frame(name).reset_index()

    suppliers = read("supplier").merge(
        nation[nation.n_name == "SAUDI ARABIA"], left_on="s_nationkey", right_on="n_nationkey"
    )
    joined = (
        late.merge(suppliers, left_on="l_suppkey", right_on="s_suppkey")
        .merge(suppliers_of_each_order(items, "suppliers"), on="l_orderkey")
        .merge(suppliers_of_each_order(late, "late_suppliers"), on="l_orderkey")
        .merge(orders[orders.o_orderstatus == "F"], left_on="l_orderkey", right_on="o_orderkey")
    )
    alone = joined[(joined.suppliers > 1) & (joined.late_suppliers == 1)]
    counts = alone.groupby("s_name").size().to_frame("numwait").reset_index()
    return _top(counts, 100, ["numwait", "s_name"], [False, True])


_QUERIES = {
    3: _shipping_priority,
    5: _local_supplier_volume,
    7: _volume_shipping,
    9: _product_type_profit,
    10: _returned_items,
    13: _customer_distribution,
    18: _large_volume_customers,
    21: _suppliers_who_kept_orders_waiting,
}
