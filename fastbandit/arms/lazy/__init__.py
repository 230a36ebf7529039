"""Opening rounds that draw only as many arms as their queries need, with the law of drawing all.

A plan depends only on the arms, the pulls and the query, never on the batch or the threads.
"""
